"""Explains jobs and machines in words: the answers of `why`, and the steps of `timeline`."""
