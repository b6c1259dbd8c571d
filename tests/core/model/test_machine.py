from dataclasses import fields, replace

import pytest

from roosterd.core.model.machine import Machine


def test_a_change_leaves_every_other_field_in_its_place():
    machine = Machine(**{member.name: member.name for member in fields(Machine)})
    for member in fields(Machine):
        changes = {member.name: "changed"}
        assert machine.with_changes(changes) == replace(machine, **changes)


def test_a_field_that_does_not_exist_is_refused():
    with pytest.raises(KeyError):
        Machine("n1", None, 0.0).with_changes({"colour": "red"})
