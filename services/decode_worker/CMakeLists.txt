baton_program(baton-decode baton_worker baton_runtime)
