baton_library(baton_kernels_cuda PUBLIC baton_kernels CUDA::cudart_static)
# As on the host, a multiply and an add are fused only where the source says so.
target_compile_options(baton_kernels_cuda PRIVATE $<$<COMPILE_LANGUAGE:CUDA>:--fmad=false>)
