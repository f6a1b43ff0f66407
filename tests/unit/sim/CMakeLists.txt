baton_test(sim_test baton_sim)
