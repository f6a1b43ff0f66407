baton_library(baton_kernels_cpu PRIVATE baton_kernels hwy::hwy)
if(BATON_SANITIZE)
  # Unless the vector operations are inlined, a real model is too slow to test.
  target_compile_options(baton_kernels_cpu PRIVATE -O2)
endif()
