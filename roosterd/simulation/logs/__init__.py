"""The formats of a log of jobs, a file for each. `simulation/trace.py` chooses among them."""
