baton_library(baton_kv_transfer PUBLIC baton_base PRIVATE PkgConfig::ucx ${CMAKE_DL_LIBS})
if(BATON_CUDA)
  target_link_libraries(baton_kv_transfer PRIVATE baton_kv_transfer_cuda)
  set_source_files_properties(mapped_pool.cc PROPERTIES COMPILE_DEFINITIONS BATON_HAS_CUDA)

  # NCCL is loaded at run time, so the build needs none. One that came with the toolkit is put where the
  # programs look, without the rest of its folder.
  get_filename_component(compiler_folder ${CMAKE_CUDA_COMPILER} DIRECTORY)
  find_library(BATON_NCCL_LIBRARY libnccl.so.2 HINTS ${CUDAToolkit_LIBRARY_DIR} ${compiler_folder}/../lib)
  if(BATON_NCCL_LIBRARY)
    file(MAKE_DIRECTORY ${PROJECT_BINARY_DIR}/lib)
    file(CREATE_LINK ${BATON_NCCL_LIBRARY} ${PROJECT_BINARY_DIR}/lib/libnccl.so.2 SYMBOLIC)
    target_link_options(baton_kv_transfer INTERFACE LINKER:-rpath,${PROJECT_BINARY_DIR}/lib)
  endif()
endif()
