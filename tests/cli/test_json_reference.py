"""The JSON reference is current, and has every field that the commands print."""

import json
import re
from pathlib import Path

import pytest

from roosterd.cli import json_reference
from roosterd.power.registry import ADDRESS_KEYS

PAGE = Path(__file__).parents[2] / "docs/reference/json.md"
pytestmark = pytest.mark.slow


def documented(row):
    parts = json_reference.OUTPUTS[row]
    return {field.name: field for part in parts for field in json_reference.fields_of(part)}


def test_the_page_is_current_and_no_two_of_its_headings_are_alike():
    page = PAGE.read_text()
    assert page == json_reference.markdown()
    headings = re.findall(r"(?m)^#+ (.*)", page)
    assert len(headings) == len(set(headings))


def test_the_inventory_shows_the_address_of_every_method():
    fields = {field.name for field in json_reference.fields_of("InventoryMachine")}
    assert fields >= set(ADDRESS_KEYS)


def test_commands_print_the_fields_of_their_rows_and_no_others(daemon):
    orders = "`wake`, `drain`, `sleep`, `retire`, `power on`, `power off`, `power cycle`"
    for row, line in [
        (orders, "drain n1 --reason fan"),
        (orders, "sleep n1 --dry-run"),
        ("`power status`", "power status"),
        ("`status`", "status"),
        ("`status --names`", "status --names"),
        ("`why HOST`", "why n1"),
        ("`timeline`", "timeline"),
        ("`report`", "report"),
        ("`inventory`", "inventory"),
        ("`maintain`", "maintain n1 --reason kernel --run true --dry-run"),
        ("`release`", "release n1"),
        ("`pause`, `resume`, `release --user`", "pause"),
        ("`outage`", "outage n1 --from 2099-01-01T06:00 --to 2099-01-01T08:00"),
        ("`cap`, `outage --cancel`", "outage --cancel"),
        ("`config show`", "config show"),
        ("`config check`", "config check"),
        ("`simulate`", "simulate 500-jobs"),
    ]:
        printed = json.loads(daemon.cli(*line.split(), "--json").stdout)
        fields = documented(row)
        required = {name for name, field in fields.items() if not field.is_optional}
        assert required <= printed.keys() <= fields.keys(), line
