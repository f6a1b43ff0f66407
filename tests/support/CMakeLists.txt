baton_library(baton_test_support PUBLIC baton_base GTest::gmock)
