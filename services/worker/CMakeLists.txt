baton_library(baton_worker RPC PUBLIC baton_service_common PRIVATE absl::synchronization)
baton_borrow_runtime_header(baton_worker engine.h)
