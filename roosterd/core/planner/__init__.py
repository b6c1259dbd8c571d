"""The what-if negotiation that chooses which sleepers to wake. Start at `planner`."""
