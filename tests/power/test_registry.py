"""An omission in a power method, or in the list of them, fails here."""

from pathlib import Path

import pytest

from roosterd.core.enums.power import Method, PowerOp, SleepMethod
from roosterd.core.setting_declaration import all_declared
from roosterd.power.registry import BACKENDS

PAGE = (Path(__file__).parents[2] / "docs/reference/wake-methods.md").read_text()


def test_every_method_has_a_backend():
    assert set(BACKENDS) == set(Method)


def test_the_sleep_methods_are_those_that_can_shut_down():
    able = {method for method, backend in BACKENDS.items() if PowerOp.SHUTDOWN in backend.needs}
    assert set(SleepMethod) == able | {SleepMethod.HIBERNATE}


@pytest.mark.parametrize("method", Method)
def test_a_backend_is_complete_and_names_only_its_own_keys(method):
    backend = BACKENDS[method]()
    keys = {setting.name: setting for setting in all_declared(backend.settings)}
    assert PowerOp.ON in backend.needs
    assert {key for needed in backend.needs.values() for key in needed} <= keys.keys()
    assert not backend.address_key or keys[backend.address_key].template
    assert not backend.capabilities.confirms_shutdown or PowerOp.STATUS in backend.needs


@pytest.mark.parametrize("method", Method)
def test_the_docs_say_what_each_method_can_do(method):
    row = next((line for line in PAGE.splitlines() if line.startswith(f"| `{method}` |")), "")
    assert row, f"add a row for {method} to the table in docs/reference/wake-methods.md"
    cells = [cell.strip() for cell in row.split("|")[2:-1]]
    backend = BACKENDS[method]
    able = [op in backend.needs for op in PowerOp if op is not PowerOp.METER]
    assert [cell != "no" for cell in cells] == [*able, backend.capabilities.reads_watts]
