"""Finds what is missing from a released record after today's code has read and written it."""

from tests.store.released_databases import released_rows

# These paths end at sets, which JSON holds as lists in no fixed order.
_SETS = ("/machines", "/risen")

# Release 1.0.0 kept flags where later ones keep these stages.
_POWER_DOWN_STAGES_1_0 = {
    "stop-waiting": "waiting",
    "stop-fencing": "draining",
    "stop-fenced": "drained",
    "stop-ordered": "ordered",
    "stop-hibernate-asked": "ordered",
    "stop-hibernate-fenced": "ordered",
    "held-drained": "ordered",
    "stop-undoing": "undoing",
    "stop-fence-failed": "undoing",
}
_GATE_STAGES_1_0 = {
    "held-asleep": "holding",
    "held-declared": "holding",
    "held-found": "holding",
    "held-draining": "holding",
    "held-drained": "holding",
    "gate-closing": "holding",
    "gate-absent": "not_installed",
    "gate-refused": "refused",
    "gate-not-closing": "not_closing",
    "gate-bypassed": "bypassed",
    "gate-opening": "opening",
    "gate-not-opening": "not_opening",
}
# The pauses of kinds of job and of submitters are one record for each kind today.
_TRACK_RECORDS = {
    "1.0.0/pool": [{"kind": "089f7d78", "tries": 2, "repeats": 1, "paused_until": 1750000580.0}],
    "1.1.0/rare": [
        {"kind": "dd0b5a89", "tries": 2, "tried_at": 1800000510.0, "paused_until": 1800000810.0},
        {"kind": "556c6c8b", "submitter": "alice", "unconfirmed_paused_until": 1800000791.0},
    ],
}


def _rename(record, **old_by_new):
    for new, old in old_by_new.items():
        record[new] = record.pop(old)


def expected_rows(sample):
    """Returns a sample's rows as they are spelt today. A migration that renames adds lines here."""
    tables = released_rows(sample)
    if sample.startswith("1.0.0/"):
        tables["meta"]["global"] = tables["meta"].pop("farm") | {"key": "global"}
        record = tables["meta"]["global"]["record"]
        _rename(record, breaker_since="breaker_opened_at", class_backoffs="strikes")
        _rename(record, warmup_until="doubt_until")
        record["breaker"] = "open" if sample == "1.0.0/breaker" else "closed"
        for row in tables["holds"].values():
            row["record"] = [row["record"]]
        for name, row in tables["machines"].items():
            record = row["record"]
            _rename(record, unused_count="misses", awaiting_job="arrival", power_down="stop")
            del record["gated"], record["gate_failure"]
            record["gate_stage"] = _GATE_STAGES_1_0.get(name, "untouched")
            if stop := record["power_down"]:
                del stop["fenced"], stop["ordered"], stop["undoing"]
                stop["stage"] = _POWER_DOWN_STAGES_1_0[name]
    record = tables["meta"]["global"]["record"]
    _rename(record, reports_due="warmup_until")
    record.pop("class_backoffs")
    record.pop("submitter_backoffs", None)
    record["track_records"] = _TRACK_RECORDS.get(sample, [])
    return tables


def losses(released, today, path=""):
    """Lists each released value that is absent or different. New keys and items are allowed."""
    if isinstance(released, dict) and isinstance(today, dict):
        found = []
        for key, value in released.items():
            if key in today:
                found += losses(value, today[key], f"{path}/{key}")
            else:
                found.append(f"{path}/{key} is gone")
        return found
    if isinstance(released, list) and isinstance(today, list):
        if path.endswith(_SETS) and all(isinstance(item, str | int) for item in released):
            released, today = sorted(released), sorted(today)
        return losses(dict(enumerate(released)), dict(enumerate(today)), path)
    if released != today or isinstance(released, bool) != isinstance(today, bool):
        return [f"{path} was {released!r} and is {today!r}"]
    return []
