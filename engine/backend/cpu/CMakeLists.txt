baton_library(baton_backend_cpu PUBLIC baton_backend baton_kernels_cpu absl::function_ref PRIVATE baton_kernels hwy::hwy)
