"""The replies of the control socket, which commands also print for `--json`.

Field names are therefore public. The text under each field is its entry in
docs/reference/json.md, which `cli/json_reference.py` writes.
"""
