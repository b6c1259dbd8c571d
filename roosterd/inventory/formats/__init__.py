"""The formats of inventory files. Each gives mentions, which `inventory/files.py` checks."""
