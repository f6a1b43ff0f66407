baton_library(baton_kernels_cpu PRIVATE baton_kernels hwy::hwy)
