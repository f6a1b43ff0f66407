baton_library(baton_fakes PUBLIC baton_core PRIVATE baton_kernels)
