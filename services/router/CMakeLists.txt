# But for telemetry, the subfolders have no threads or I/O. This one wires them to the network.
add_subdirectory(dialects)
add_subdirectory(dispatch)
add_subdirectory(generation)
add_subdirectory(openai)
add_subdirectory(telemetry)

baton_library(baton_router_lib RPC
  PUBLIC baton_router_dialects baton_router_telemetry baton_service_common
  PRIVATE baton_hub absl::random_random)
baton_program(baton-router baton_router_lib)
