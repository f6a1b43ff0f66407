baton_library(baton_backend_cuda PUBLIC baton_backend PRIVATE baton_kernels_cuda ${CMAKE_DL_LIBS})
