# A program of its own, so that `baton` loads no CUDA.
baton_library(baton_bench_kernels PUBLIC baton_backend_cuda baton_kernels_cuda)
baton_program(baton-bench-kernels baton_bench_kernels baton_service_common)
