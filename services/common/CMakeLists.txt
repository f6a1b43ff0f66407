baton_library(baton_service_common RPC
  PUBLIC baton_engine_api baton_proto prometheus-cpp::core
  PRIVATE baton_parsers gRPC::grpc++_reflection CLI11::CLI11 OpenSSL::SSL
          absl::log_globals absl::log_initialize absl::log_sink_registry)

set_source_files_properties(process.cc PROPERTIES COMPILE_DEFINITIONS BATON_VERSION="${PROJECT_VERSION}")
# These two are mostly outside templates, which are slow to optimise: one runs once, and one waits on the kernel.
set_source_files_properties(flags.cc PROPERTIES SKIP_PRECOMPILE_HEADERS ON COMPILE_OPTIONS -O0)
set_source_files_properties(http_server.cc PROPERTIES SKIP_PRECOMPILE_HEADERS ON COMPILE_OPTIONS -O1)
target_include_directories(baton_service_common SYSTEM PRIVATE ${BOOST_INCLUDE_DIR})
