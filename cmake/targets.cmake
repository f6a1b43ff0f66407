# One target per folder. A target sees the headers of its own folder and of the targets that it links, and no
# others, so an include that points the wrong way fails to compile.

# Links the current folder's files into a private include tree, under their path from the repository's root.
function(_baton_expose_folder target scope)
  file(RELATIVE_PATH folder ${PROJECT_SOURCE_DIR} ${CMAKE_CURRENT_SOURCE_DIR})
  set(root ${PROJECT_BINARY_DIR}/include/${target})
  file(MAKE_DIRECTORY ${root}/${folder})
  file(GLOB names CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} *.h *.cuh *.cc)
  foreach(name ${names})
    file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR}/${name} ${root}/${folder}/${name} SYMBOLIC)
  endforeach()
  target_include_directories(${target} ${scope} ${root})
endfunction()

# baton_library(name [RPC] [PUBLIC deps...] [PRIVATE deps...]): every source in the folder, apart from main.cc.
# RPC marks a folder in which most sources include gRPC or Protobuf.
function(baton_library name)
  cmake_parse_arguments(arg "RPC" "" "PUBLIC;PRIVATE" ${ARGN})
  file(GLOB sources CONFIGURE_DEPENDS *.cc *.cu)
  list(FILTER sources EXCLUDE REGEX "/main\\.cc$")
  if(sources)
    add_library(${name} STATIC ${sources})
    target_link_libraries(${name} PUBLIC ${arg_PUBLIC} PRIVATE ${arg_PRIVATE})
    _baton_expose_folder(${name} PUBLIC)
    if(arg_RPC)
      baton_use_precompiled(${name} rpc)
    else()
      baton_use_precompiled(${name} common)
    endif()
  else()
    add_library(${name} INTERFACE)
    target_link_libraries(${name} INTERFACE ${arg_PUBLIC})
    _baton_expose_folder(${name} INTERFACE)
  endif()
endfunction()

if(BATON_SANITIZE STREQUAL "thread")
  add_library(baton_sanitizer_support OBJECT ${CMAKE_CURRENT_LIST_DIR}/show_order_to_sanitizer.cc)
  target_compile_options(baton_sanitizer_support PRIVATE -fno-sanitize=thread)
  target_link_libraries(baton_sanitizer_support PUBLIC gRPC::grpc++ ${CMAKE_DL_LIBS})
else()
  add_library(baton_sanitizer_support INTERFACE)
endif()

# The programs that users run; `programs` builds them and nothing else.
add_custom_target(programs)

# baton_program(name deps...): the folder's main.cc.
function(baton_program name)
  add_executable(${name} main.cc)
  target_link_libraries(${name} PRIVATE ${ARGN} baton_sanitizer_support)
  baton_use_precompiled(${name} rpc)
  add_dependencies(programs ${name})
endfunction()

# baton_test(name deps...): one GoogleTest program from every source in the folder.
function(baton_test name)
  file(GLOB sources CONFIGURE_DEPENDS *.cc *.cu)
  add_executable(${name} ${sources})
  _baton_expose_folder(${name} PRIVATE)
  target_link_libraries(${name} PRIVATE ${ARGN} baton_sanitizer_support GTest::gmock GTest::gtest_main)
  baton_use_precompiled(${name} test)
  set_target_properties(${name} PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests/bin)
  gtest_discover_tests(${name} DISCOVERY_MODE PRE_TEST DISCOVERY_TIMEOUT 60
                       WORKING_DIRECTORY ${PROJECT_SOURCE_DIR} PROPERTIES TIMEOUT 300)
endfunction()

# baton_test_tool(name source deps...): a program that Python tests or benchmarks run.
function(baton_test_tool name source)
  add_executable(${name} ${source})
  target_link_libraries(${name} PRIVATE ${ARGN} baton_sanitizer_support)
  baton_use_precompiled(${name} common)
  set_target_properties(${name} PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests/bin)
endfunction()
