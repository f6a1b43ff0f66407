baton_library(baton_kv_transfer PUBLIC baton_base PRIVATE PkgConfig::ucx ${CMAKE_DL_LIBS})
