baton_program(baton-prefill baton_worker baton_runtime)
