# Language levels, warnings and output folders for every target.

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "" FORCE)
endif()
set(CMAKE_CXX_FLAGS_RELEASE "-O2 -DNDEBUG")

# The same-answer promise needs every rounding point to be one that the source spells out, so the
# compiler may not fuse a multiply and an add on its own.
add_compile_options("$<$<COMPILE_LANGUAGE:CXX>:-Wall;-Wextra;-Wno-missing-field-initializers;-ffp-contract=off>")
if(BATON_WERROR)
  add_compile_options($<$<COMPILE_LANGUAGE:CXX>:-Werror> $<$<COMPILE_LANGUAGE:CUDA>:--Werror=all-warnings>)
endif()

set(BATON_SANITIZE "off" CACHE STRING "Sanitizer: address (with undefined behaviour), thread or off")
if(BATON_SANITIZE)
  if(BATON_SANITIZE STREQUAL "address")
    # With the null checks, Abseil's comparisons of function pointers are not constant expressions. The vptr
    # check is slow to compile.
    set(sanitizer -fsanitize=address,undefined,float-cast-overflow -fno-sanitize-recover=all
                  -fno-sanitize=null,nonnull-attribute,returns-nonnull-attribute,vptr)
  elseif(BATON_SANITIZE STREQUAL "thread")
    set(sanitizer -fsanitize=thread)
  else()
    message(FATAL_ERROR "BATON_SANITIZE is '${BATON_SANITIZE}' but must be address, thread or off")
  endif()
  if(BATON_CUDA)
    message(FATAL_ERROR "BATON_SANITIZE is for the CPU build; turn BATON_CUDA off")
  endif()
  set(CMAKE_CXX_FLAGS_RELEASE "-Og -g1 -DNDEBUG")
  add_compile_options(${sanitizer} -fno-omit-frame-pointer -D_GLIBCXX_ASSERTIONS)
  add_link_options(${sanitizer})

  # Every source starts with a precompiled header. GCC would ignore that if -include put another before it.
  function(_baton_hide_sanitizer)
    foreach(target baton_precompiled_common baton_precompiled_rpc baton_precompiled_test)
      if(TARGET ${target})
        get_target_property(headers ${target} PRECOMPILE_HEADERS)
        set_property(TARGET ${target} PROPERTY PRECOMPILE_HEADERS ${PROJECT_SOURCE_DIR}/cmake/hide_sanitizer.h ${headers})
      endif()
    endforeach()
  endfunction()
  cmake_language(DEFER CALL _baton_hide_sanitizer)
endif()

if(BATON_CUDA)
  # sm_80 carries PTX too, so that GPUs newer than Hopper run it.
  set(CMAKE_CUDA_ARCHITECTURES "80;90a-real" CACHE STRING "GPU architectures to compile for")
  set(CMAKE_CUDA_STANDARD 20)
  set(CMAKE_CUDA_STANDARD_REQUIRED ON)
  set(CMAKE_CUDA_RUNTIME_LIBRARY Static)
  if(NOT CMAKE_CUDA_HOST_COMPILER)
    set(CMAKE_CUDA_HOST_COMPILER ${CMAKE_CXX_COMPILER})
  endif()
  enable_language(CUDA)
endif()
