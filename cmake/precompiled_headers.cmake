# Parsing outside headers is most of the build time, so three sets of them are parsed once. Sources still include
# what they use: clang-tidy reads them without these.

set(_baton_common_headers
  <algorithm> <array> <atomic> <chrono> <cmath> <condition_variable> <deque> <filesystem> <functional> <map>
  <memory> <mutex> <optional> <random> <span> <string> <thread> <variant> <vector>
  <absl/container/flat_hash_map.h> <absl/container/flat_hash_set.h> <absl/functional/any_invocable.h>
  <absl/log/check.h> <absl/log/log.h> <absl/status/status_macros.h> <absl/status/statusor.h>
  <absl/strings/str_cat.h> <absl/strings/str_format.h> <absl/strings/str_join.h> <absl/time/time.h>)

# _baton_precompile(set OPTIMISE flag HEADERS headers... LINK deps...)
function(_baton_precompile set)
  cmake_parse_arguments(arg "" "OPTIMISE" "HEADERS;LINK" ${ARGN})
  # A precompiled header is valid only under the flags that it was made with, so its users take these too.
  add_library(baton_flags_${set} INTERFACE)
  target_link_libraries(baton_flags_${set} INTERFACE absl::base Threads::Threads ${arg_LINK})
  target_compile_options(baton_flags_${set} INTERFACE $<$<COMPILE_LANGUAGE:CXX>:${arg_OPTIMISE}>)

  set(source ${PROJECT_BINARY_DIR}/precompiled_${set}.cc)
  file(CONFIGURE OUTPUT ${source} CONTENT "")
  add_library(baton_precompiled_${set} OBJECT EXCLUDE_FROM_ALL ${source})
  target_link_libraries(baton_precompiled_${set} PRIVATE baton_flags_${set})
  target_precompile_headers(baton_precompiled_${set} PRIVATE ${_baton_common_headers} ${arg_HEADERS})
endfunction()

_baton_precompile(common)
_baton_precompile(rpc LINK gRPC::grpc++ protobuf::libprotobuf
  HEADERS <google/protobuf/message.h> <google/protobuf/repeated_field.h> <grpcpp/grpcpp.h>)
if(BATON_TESTS)
  # Test bodies are mostly macros, which are slow to optimise and gain nothing from it.
  _baton_precompile(test OPTIMISE -O0 LINK GTest::gmock HEADERS <gmock/gmock.h> <gtest/gtest.h>)
endif()

function(baton_use_precompiled target set)
  target_link_libraries(${target} PRIVATE baton_flags_${set})
  file(GLOB cuda_sources *.cu)
  # CMake would ask nvcc for a precompiled header too.
  if(NOT cuda_sources)
    target_precompile_headers(${target} REUSE_FROM baton_precompiled_${set})
  endif()
endfunction()
