baton_library(baton_backend_cuda PUBLIC baton_backend PRIVATE baton_kernels_cuda ${CMAKE_DL_LIBS})

# cuBLASLt is loaded at run time. The toolkit's is put where the programs look, without the rest of its folder.
file(MAKE_DIRECTORY ${PROJECT_BINARY_DIR}/lib)
file(REAL_PATH ${CUDA_cublasLt_LIBRARY} cublas)
file(CREATE_LINK ${cublas} ${PROJECT_BINARY_DIR}/lib/libcublasLt.so.${CUDAToolkit_VERSION_MAJOR} SYMBOLIC)
target_link_options(baton_backend_cuda INTERFACE LINKER:-rpath,${PROJECT_BINARY_DIR}/lib)
