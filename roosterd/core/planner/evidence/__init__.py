"""What the pool really does, and what the planner makes of it. Start at `judgement`."""
