baton_library(baton_worker RPC PUBLIC baton_service_common PRIVATE absl::synchronization)
