baton_library(baton_router_telemetry RPC
  PUBLIC baton_router_generation baton_service_common
  PRIVATE baton_hub CURL::libcurl absl::random_random)
