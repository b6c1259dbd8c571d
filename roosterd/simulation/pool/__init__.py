"""The simulated pool: its nodes, jobs, collector and negotiator. Start at `pool_model`."""
