baton_library(baton_hub PUBLIC baton_base PRIVATE CURL::libcurl absl::no_destructor)
