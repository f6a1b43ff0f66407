baton_library(baton_backend PUBLIC baton_core)
