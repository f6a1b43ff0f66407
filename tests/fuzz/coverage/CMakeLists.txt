baton_library(baton_fuzz_coverage)

if(BATON_SANITIZE STREQUAL "address")
  foreach(parser baton_jinja baton_model baton_text baton_router_openai)
    target_compile_options(${parser} PRIVATE -fsanitize-coverage=trace-pc)
    target_link_libraries(${parser} PRIVATE baton_fuzz_coverage)
  endforeach()
endif()
