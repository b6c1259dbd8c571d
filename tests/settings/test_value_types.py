from contextlib import suppress

import pytest

from roosterd.errors import ConfigError
from roosterd.settings.keys import ARRAYS, KEYS, TABLES

VALUES = ["0", "-1", "1e999", "true", "[]", "[1]", "{}", '""', '"\\u0000"', "0001-01-01", "'{a'"]
VALUES += ["'['", "'[\"\\ud800\"]'", "'~x/y'", "'{number:02x}'", "'a:b'", "9" * 400, "[['a']]"]
NEEDED = {"group": {"name": "'g'", "hosts": "'n1'"}, "host": {"name": "'n1'"}}
NEEDED["hold"] = {"hosts": "'n1'", "reason": "'r'"}
NEEDED["window"] = {"name": "'w'", "no_jobs": "true"}


@pytest.mark.slow
def test_any_value_of_any_key_loads_or_is_a_config_error(site):
    files = [f"{key} = {value}" for key in KEYS for value in VALUES] + [
        f"[[{array}]]\n"
        + "\n".join(f"{k} = {v}" for k, v in (NEEDED[array] | {key: value}).items())
        for array in ARRAYS
        for key in TABLES[array]
        for value in VALUES
    ]
    for text in files:
        with suppress(ConfigError):
            config = site.load(text)
            assert config.changes_from(config) == []
            assert "n1" in config.policy({"n1": ""}).rules
