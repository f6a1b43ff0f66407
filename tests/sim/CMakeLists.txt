baton_library(baton_sim PUBLIC baton_fakes baton_router_dispatch PRIVATE baton_kernels)
baton_test_tool(simulate main.cc baton_sim)
