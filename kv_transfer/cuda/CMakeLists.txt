baton_library(baton_kv_transfer_cuda PUBLIC baton_base PRIVATE CUDA::cudart_static)
