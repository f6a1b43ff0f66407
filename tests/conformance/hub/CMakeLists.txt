baton_test_tool(hub_fetch_tool fetch_tool.cc baton_hub)
