"""The forms of clause that the matcher need not evaluate slot by slot."""

import pytest

from roosterd.core.classads.ad import Ad
from roosterd.core.classads.clauses import (
    LowerBound,
    as_lower_bound,
    as_pin,
    clauses,
    with_flattened,
)


@pytest.mark.parametrize(
    ("clause", "found"),
    [
        ("TARGET.Disk >= RequestDisk", LowerBound("target", "disk", "RequestDisk", strict=False)),
        ("2 * Wish < Cpus", LowerBound("", "cpus", "2 * Wish", strict=True)),
        ("Cpus >= 1 || HasFoo", None),
    ],
)
def test_a_lower_bound_is_recognised_either_way_round(clause, found):
    assert as_lower_bound(clause) == found


@pytest.mark.parametrize(
    ("clause", "found"),
    [
        ('Machine == "N1"', ("machine", "n1")),
        ('TARGET.Name =?= "slot1@n1"', ("name", "slot1@n1")),
        pytest.param('Name == "slot1@n1"', None, id="the job's own Name"),
        ('Machine != "n1"', None),
    ],
)
def test_a_pin_names_the_machine_or_the_slot(clause, found):
    assert as_pin(Ad({"name": '"mine"'}), clause) == found


@pytest.mark.parametrize(
    ("clause", "added"),
    [
        ('eval(strcat("TARGET.Want","Short")) is true', ["undefined is true"]),
        ("Cpus > 1 || eval(Asks)", ["Cpus > 1 || undefined"]),
        ('eval(strcat("Cp","us")) > 1', []),
        ('eval(strcat("TARGET.",TARGET.Wish ?: "Short"))', []),
        ('eval(strcat("Has",Project))', []),
    ],
)
def test_the_negotiator_does_an_eval_that_needs_no_job_without_one(clause, added):
    slot = Ad.parse('[Cpus = 2; Asks = "TARGET.WantShort"]')
    assert with_flattened(slot, [clause]) == [clause, *added]


def test_ads_with_the_same_expressions_have_the_clauses_of_their_own_literals():
    shared = {"requirements": "START && Cpus > 0", "start": "Healthy && Willing"}
    assert clauses(Ad({**shared, "healthy": "true"})) == ["true", "Willing", "Cpus > 0"]
    assert clauses(Ad({**shared, "healthy": "false"})) == ["false", "Willing", "Cpus > 0"]
    assert clauses(Ad(shared)) == ["Healthy", "Willing", "Cpus > 0"]
