baton_library(baton_parsers PUBLIC baton_base PRIVATE baton_text)
