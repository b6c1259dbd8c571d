"""The what-ifs behind `roosterd why JOB`: which machines a job fits, and whether it preempts."""
