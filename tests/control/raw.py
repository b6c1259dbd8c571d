"""Asks the control socket with plain fields, and gets the reply as `--json` would print it."""

import json

from roosterd.control.client import exchange


def ask(state_dir, command, **fields):
    return exchange(state_dir, json.dumps({"command": command, **fields}).encode() + b"\n")
