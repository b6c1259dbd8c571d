"""Which clauses of START show that a machine is unwell, and which are only the site's policy."""

import pytest

from roosterd.core.enums.machines import RefusalKind
from roosterd.core.matching.start_clauses import verdict_of, without_refusals
from tests.core.planner.pools import slot

FACTS = {"Healthy": False, "KeyboardIdle": 5, "ClockMin": 600, "ClockDay": 2, "FreeDisk": 10}


def ad_with(start, **more):
    return slot("n1", Offline=False, Start=start, **FACTS, **more).advertised


def refusals(*ads):
    return [tuple(each) for own in verdict_of(ads).refusals for each in own]


@pytest.mark.parametrize(
    ("start", "clause", "kind"),
    [
        ("Healthy =?= true", "Healthy is true", RefusalKind.CHECK),
        ('TARGET.User != "eve" && (Healthy && Cpus > 0)', "Healthy", RefusalKind.CHECK),
        ("MY.NfsMounted", "MY.NfsMounted", RefusalKind.CHECK),
        ("Healthy || FreeDisk > 100", "Healthy || FreeDisk > 100", RefusalKind.CHECK),
        ("false", "false", RefusalKind.CONSTANT),
        ("KeyboardIdle > 900", "KeyboardIdle > 900", RefusalKind.ACTIVITY),
        ("NfsMounted", "NfsMounted", RefusalKind.UNSURE),
        ("TARGET.RequestGPUs > 0", "TARGET.RequestGPUs > 0", RefusalKind.UNSURE),
    ],
)
def test_the_clause_that_refuses_a_plain_job_is_named(start, clause, kind):
    assert refusals(ad_with(start)) == [(clause, kind)]


@pytest.mark.parametrize("start", ["true", "!Healthy", "ClockMin < 400", "time() < 5"])
def test_a_willing_machine_and_a_timetable_refuse_nothing(start):
    assert refusals(ad_with(start)) == []


def test_a_clause_is_found_behind_another_attribute():
    ad = ad_with("NodeIsFine", NodeIsFine="FreeDisk > 100 && Cpus > 0")
    assert refusals(ad) == [("FreeDisk > 100", RefusalKind.CHECK)]


def test_one_willing_slot_makes_the_machine_willing():
    assert refusals(ad_with("Healthy"), ad_with("true")) == []


def test_only_the_failed_checks_are_left_out_of_a_sleepers_start():
    ad = ad_with('Healthy && TARGET.User != "eve"')
    [failed] = verdict_of([ad]).refusals
    assert without_refusals(ad, failed).attrs["start"] == '(TARGET.User != "eve")'


def test_a_start_that_is_simply_false_stays_so():
    ad = ad_with("false")
    assert without_refusals(ad, *verdict_of([ad]).refusals) is ad
