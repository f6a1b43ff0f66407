baton_library(baton_bench_serve PUBLIC baton_base PRIVATE baton_hub baton_service_common OpenSSL::SSL)

target_include_directories(baton_bench_serve SYSTEM PRIVATE ${BOOST_INCLUDE_DIR})
