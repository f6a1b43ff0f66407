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
    # hide_sanitizer.h would hide it from libstdc++ too, whose shared_ptr then uses a fence that it cannot follow.
    set(sanitizer -fsanitize=thread -D_GLIBCXX_TSAN=1)
  else()
    message(FATAL_ERROR "BATON_SANITIZE is '${BATON_SANITIZE}' but must be address, thread or off")
  endif()
  if(BATON_CUDA)
    message(FATAL_ERROR "BATON_SANITIZE is for the CPU build; turn BATON_CUDA off")
  endif()
  set(CMAKE_CXX_FLAGS_RELEASE "-Og -g1 -DNDEBUG")
  add_compile_options(${sanitizer} -fno-omit-frame-pointer -D_GLIBCXX_ASSERTIONS)
  add_link_options(${sanitizer})

  # Puts hide_sanitizer.h first in every source under `folder`. GCC ignores a precompiled header that follows
  # another -include, so the sources that have one get it from there.
  function(_baton_hide_sanitizer folder)
    set(header ${PROJECT_SOURCE_DIR}/cmake/hide_sanitizer.h)
    get_directory_property(targets DIRECTORY ${folder} BUILDSYSTEM_TARGETS)
    foreach(target ${targets})
      get_property(headers TARGET ${target} PROPERTY PRECOMPILE_HEADERS)
      if(headers)
        set_property(TARGET ${target} PROPERTY PRECOMPILE_HEADERS ${header} ${headers})
      endif()
      get_property(sources TARGET ${target} PROPERTY SOURCES)
      foreach(source ${sources})
        get_property(skips SOURCE ${source} DIRECTORY ${folder} PROPERTY SKIP_PRECOMPILE_HEADERS)
        if(skips)
          set_property(SOURCE ${source} DIRECTORY ${folder} APPEND PROPERTY COMPILE_OPTIONS -include ${header})
        endif()
      endforeach()
    endforeach()
    get_directory_property(subfolders DIRECTORY ${folder} SUBDIRECTORIES)
    foreach(subfolder ${subfolders})
      _baton_hide_sanitizer(${subfolder})
    endforeach()
  endfunction()
  cmake_language(DEFER CALL _baton_hide_sanitizer ${PROJECT_SOURCE_DIR})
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
