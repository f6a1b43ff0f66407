baton_library(baton_service_common RPC
  PUBLIC baton_base baton_core baton_proto prometheus-cpp::core
  PRIVATE gRPC::grpc++_reflection CLI11::CLI11 absl::log_globals absl::log_initialize absl::log_sink_registry)

# Shows `target` one header of the engine's runtime, which the target uses as an interface and does not link.
function(baton_borrow_runtime_header target name)
  set(folder ${PROJECT_BINARY_DIR}/include/${target}/engine/runtime)
  file(MAKE_DIRECTORY ${folder})
  file(CREATE_LINK ${PROJECT_SOURCE_DIR}/engine/runtime/${name} ${folder}/${name} SYMBOLIC)
endfunction()
baton_borrow_runtime_header(baton_service_common engine_options.h)

set_source_files_properties(process.cc PROPERTIES COMPILE_DEFINITIONS BATON_VERSION="${PROJECT_VERSION}")
# These two are mostly outside templates, which are slow to optimise: one runs once, and one waits on the kernel.
set_source_files_properties(flags.cc PROPERTIES SKIP_PRECOMPILE_HEADERS ON COMPILE_OPTIONS -O0)
set_source_files_properties(http_server.cc PROPERTIES SKIP_PRECOMPILE_HEADERS ON COMPILE_OPTIONS -O1)
target_include_directories(baton_service_common SYSTEM PRIVATE ${BOOST_INCLUDE_DIR})
