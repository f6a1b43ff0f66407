baton_library(baton_router_generation
  PUBLIC baton_router_dispatch baton_jinja baton_model baton_parsers baton_text prometheus-cpp::core
  PRIVATE absl::random_random)
