"""The samples use every field and term that release 1.0.0 stored. These lists never change."""

import pytest

from tests.store.released_databases import SAMPLES, released_rows

FIELDS = {
    "machine": (
        "name state since stop arrival failures misses seen_failing diagnosis retry_at "
        "hidden_until marked gate_failure gated nic gate jobs_running idle_since startd "
        "joined slept_at stopped_at restore_ad boots boot_time method"
    ),
    "wake": (
        "id cause origin queued_at jobs started_at deadline methods method_since "
        "attempt sent_at next_at probe_next delivered errors power diagnosis overdue "
        "cycled unseen"
    ),
    "hold": "reason by since until file then_off evict_at",
    "stop": "reason deadline fenced ordered undoing",
    "arrival": "wake_id at jobs job_starts",
    "share": "job_class count schedd user job_ids slot",
    "farm": (
        "paused_by paused_at last_wake_id starts stops results breaker_opened_at "
        "strikes looked_at collector_started doubt_until"
    ),
    "start": "at group count",
    "result": "at machine failed",
    "strikes": "job_class unused blocks until",
    "event": "at kind machine reason wake_id state detail",
    "nic": "mac broadcast port",
}
# The default of every other field is null, false, zero or empty.
DEFAULTS = {
    ("machine", "nic"): [None, None, 9],
    ("machine", "gate"): "none",
    ("nic", "port"): 9,
    ("start", "count"): 1,
}
TERMS = {
    ("machine", "state"): "up asleep queued waking backoff quarantined missing",
    ("machine", "gate"): "none open booting closed bypassed",
    ("machine", "diagnosis"): (
        "no_mac bmc_unreachable credentials_refused device_error still_off no_startd no_answer"
    ),
    ("machine", "method"): "wol ipmi redfish mqtt command",
    ("machine", "gate_failure"): "not_installed refused bypassed not_closing not_opening",
    ("wake", "cause"): "manual demand shadowing unhibernate spare trial",
    ("wake", "origin"): "asleep missing backoff quarantined",
    ("wake", "power"): "on off",
    ("event", "kind"): (
        "discovered up asleep missing forgotten queued withdrawn started sent "
        "method_failed escalated powered overdue power_cut failed quarantined "
        "backoff_ended pardoned released unwakeable busy idle unused futile held "
        "gate_closed gate_failed drained evicting stopping stop_undone breaker_opened "
        "breaker_closed paused resumed configured clock_stepped"
    ),
}


@pytest.fixture(scope="module")
def records():
    samples = [released_rows(sample) for sample in SAMPLES]

    def table(name):
        return [row["record"] for sample in samples for row in sample[name].values()]

    machines, wakes = table("machines"), table("wakes")
    farms = [sample["meta"]["farm"]["record"] for sample in samples]
    arrivals = [machine["arrival"] for machine in machines if machine["arrival"]]
    return {
        "machine": machines,
        "wake": wakes,
        "hold": table("holds"),
        "stop": [machine["stop"] for machine in machines if machine["stop"]],
        "arrival": arrivals,
        "share": [share for each in wakes + arrivals for share in each["jobs"]],
        "farm": farms,
        "start": [start for farm in farms for start in farm["starts"] + farm["stops"]],
        "result": [result for farm in farms for result in farm["results"]],
        "strikes": [strikes for farm in farms for strikes in farm["strikes"]],
        "event": table("events"),
        "nic": [dict(zip(FIELDS["nic"].split(), m["nic"], strict=True)) for m in machines],
    }


@pytest.mark.parametrize("kind", FIELDS)
def test_every_field_differs_from_its_default_somewhere(records, kind):
    stored = {field for record in records[kind] for field in record}
    differing = {
        field
        for record in records[kind]
        for field, value in record.items()
        if value and value != DEFAULTS.get((kind, field))
    }
    assert differing == stored == set(FIELDS[kind].split())


@pytest.mark.parametrize(("kind", "field"), TERMS)
def test_every_term_is_stored(records, kind, field):
    stored = {record[field] for record in records[kind]} - {None, ""}
    assert stored == set(TERMS[kind, field].split())


def test_every_stage_of_a_power_down_is_stored(records):
    flags = ("deadline", "fenced", "ordered", "undoing")
    assert {" ".join(flag for flag in flags if stop[flag]) for stop in records["stop"]} == {
        "",
        "deadline",
        "deadline fenced",
        "deadline ordered",
        "deadline fenced ordered",
        "deadline undoing",
        "deadline fenced undoing",
    }
