"""roosterd's decisions, with no I/O and no clock.

Start reading at `lifecycle/reconcile.py` and `planner/planner.py`.
"""
