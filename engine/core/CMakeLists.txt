baton_library(baton_core PUBLIC baton_base)
