baton_library(baton_grammar PUBLIC baton_core baton_text PRIVATE xgrammar)
# See library_calls.cc.
target_link_options(baton_grammar INTERFACE LINKER:--wrap=_ZN8xgrammar12EarleyParser7AdvanceEhb)
