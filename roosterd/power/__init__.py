"""Switches machines. Each method is one module, which `registry` lists and `dispatcher` calls."""
