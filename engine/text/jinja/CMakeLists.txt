baton_library(baton_jinja PUBLIC baton_base PRIVATE PkgConfig::utf8proc)
