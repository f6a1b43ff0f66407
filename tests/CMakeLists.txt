include(GoogleTest)

# Each folder with a CMakeLists.txt is a test program, a tool or a support library. Those named cuda need nvcc.
file(GLOB_RECURSE lists CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} */CMakeLists.txt)
foreach(list ${lists})
  get_filename_component(folder ${list} DIRECTORY)
  if(folder AND (BATON_CUDA OR NOT folder MATCHES "/cuda$"))
    add_subdirectory(${folder})
  endif()
endforeach()
