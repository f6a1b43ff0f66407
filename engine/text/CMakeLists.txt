baton_library(baton_text PUBLIC baton_base PRIVATE PkgConfig::pcre2 PkgConfig::utf8proc)
