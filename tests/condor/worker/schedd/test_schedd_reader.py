"""A schedd's groups of jobs may come twice, and may be more than one cycle reads."""

import classad2
import htcondor2
import pytest

from roosterd.condor.worker.schedd.job_groups import job_group
from roosterd.condor.worker.schedd.queue_queries import once_each, read_running_limits
from roosterd.condor.worker.schedd.schedd_reader import MAX_CLASSES, window
from roosterd.core.classads.ad import Ad
from tests.core.planner.pools import jobs


def test_a_group_that_the_schedd_sends_twice_is_counted_once():
    def numbered(number, count):
        return classad2.ClassAd({"Id": number, "JobIds": f"{number}.0", "JobCount": count})

    answer = [numbered(1, 5), numbered(2, 7), numbered(2, 7), numbered(3, 7)]
    assert [each["JobCount"] for each in once_each(answer)] == [5, 7, 7]


def test_a_flood_of_classes_takes_turns_and_crowds_out_nobody():
    flood = [jobs(2, Tag=number) for number in range(MAX_CLASSES + 1000)]
    woken_for, bobs, seen = flood[7], jobs(2, user="bob"), set()
    for turn in (1, 2):
        chosen, left_out = window([*flood, bobs], {woken_for.key}, turn)
        keys = {each.key for each in chosen}
        assert {woken_for.key, bobs.key} <= keys
        assert (len(keys), left_out) == (MAX_CLASSES + 1, 2 * 1000)
        seen |= keys
    assert len(seen) == len(flood) + 1


@pytest.mark.parametrize(
    ("written", "read"),
    [
        ("65537 + 7 * 12", "65621"),
        ("(1 + 3) * 1024", "4096"),
        ("7 / 2", "3"),
        ("1 / 0", "1 / 0"),
        ("MemoryUsage + 1", "MemoryUsage + 1"),
        ('"1 + 1"', '"1 + 1"'),
    ],
)
def test_a_request_that_is_only_arithmetic_is_read_as_its_value(written, read):
    group = job_group(Ad.parse(f"[RequestMemory = {written}]"), frozenset())
    assert group.ad.attrs["requestmemory"] == read


def test_records_that_a_schedd_refuses_only_leave_those_limits_unknown(monkeypatch):
    def refuse(*_):
        raise htcondor2.HTCondorException("Failed to authenticate")

    project = classad2.ClassAd({"Name": "LHC", "MaxJobsRunning": 5, "NumRunning": 2})
    monkeypatch.setattr(htcondor2.Schedd, "queryUserAds", refuse)
    monkeypatch.setattr(htcondor2.Schedd, "queryProjectAds", lambda *_: [project])
    location = Ad.parse('[MyAddress = "<127.0.0.1:1>"; CondorVersion = "$CondorVersion: 25.4.0 $"]')
    assert read_running_limits("ap", location) == {("ap", "project", "lhc"): (5, 2)}
