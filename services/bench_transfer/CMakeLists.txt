# A program of its own, so that `baton` loads neither UCX nor CUDA.
baton_library(baton_bench_transfer PUBLIC baton_kv_transfer)
baton_program(baton-bench-transfer baton_bench_transfer baton_service_common)
