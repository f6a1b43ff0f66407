baton_library(baton_bench_serve PUBLIC baton_base baton_service_common PRIVATE baton_hub OpenSSL::SSL)

target_include_directories(baton_bench_serve SYSTEM PRIVATE ${BOOST_INCLUDE_DIR})
