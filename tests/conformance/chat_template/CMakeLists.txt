baton_test_tool(render_chat render_chat.cc baton_jinja)
