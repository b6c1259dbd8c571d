"""The database's format, as the steps that build it. A release appends one and edits none."""

import json
import sqlite3

# A `record` is the JSON of a class in core.model. Generated columns are for people with sqlite3.
MIGRATIONS = (
    """
    CREATE TABLE meta (key TEXT PRIMARY KEY, record TEXT NOT NULL);
    CREATE TABLE machines (
        name TEXT PRIMARY KEY,
        record TEXT NOT NULL,
        state AS (json_extract(record, '$.state')),
        failures AS (json_extract(record, '$.failures'))
    );
    CREATE TABLE wakes (
        machine TEXT PRIMARY KEY,
        record TEXT NOT NULL,
        id AS (json_extract(record, '$.id')),
        jobs AS (json_extract(record, '$.jobs')),
        state AS (CASE json_extract(record, '$.started_at') WHEN 0 THEN 'queued' ELSE 'waking' END),
        method AS (json_extract(record, '$.methods[0]')),
        attempt AS (json_extract(record, '$.attempt')),
        deadline AS (json_extract(record, '$.deadline'))
    );
    CREATE TABLE holds (machine TEXT PRIMARY KEY, record TEXT NOT NULL);
    CREATE TABLE events (
        id INTEGER PRIMARY KEY AUTOINCREMENT,
        at REAL NOT NULL,
        machine TEXT NOT NULL,
        record TEXT NOT NULL,
        kind AS (json_extract(record, '$.kind')),
        reason AS (json_extract(record, '$.reason'))
    );
    CREATE INDEX events_by_machine ON events (machine, id);
    CREATE INDEX events_by_time ON events (at);
    CREATE TABLE tallies (key TEXT PRIMARY KEY, value REAL NOT NULL);
    CREATE TABLE ads (machine TEXT PRIMARY KEY, version TEXT NOT NULL, packed BLOB NOT NULL);
    CREATE TABLE overrides (
        key TEXT PRIMARY KEY, value TEXT NOT NULL, who TEXT NOT NULL, at REAL NOT NULL
    );
    """,
    # Schema 2 renames fields, and keeps a power-down, a gate and the breaker as named stages.
    """
    UPDATE machines SET record = machine_2(record, name IN (SELECT machine FROM holds));
    UPDATE meta SET key = 'global', record = global_2(record) WHERE key = 'farm';
    """,
    # In schema 3, a machine has a list of holds, and a wake says itself that it is called off.
    """
    UPDATE holds SET record = '[' || record || ']';
    UPDATE wakes SET record = '{"called_off":true,' || substr(record, 2)
    WHERE machine IN (SELECT machine FROM holds) AND json_extract(record, '$.cause') != 'manual';
    """,
    # Schema 4 keeps totals for each local day, and the periods in which roosterd saw the pool.
    # The daemon fills them from the events once, since only its settings tell groups and watts.
    """
    CREATE TABLE daily (
        day TEXT, total TEXT, machine_group TEXT, name TEXT, value REAL NOT NULL,
        PRIMARY KEY (day, total, machine_group, name)
    ) WITHOUT ROWID;
    CREATE TABLE seen (first REAL NOT NULL, last REAL NOT NULL, rebuilt INTEGER NOT NULL DEFAULT 0);
    INSERT INTO meta SELECT 'totals_lack_events_to', id FROM events ORDER BY id DESC LIMIT 1;
    """,
    # Schema 5 changes no row. Its records may have codes that release 1.1.0 would call corrupt, and
    # the new number makes that release say instead that the file is from a newer roosterd.
    "",
    # Schema 6 has one record for each kind of job, in place of those of kinds and of submitters,
    # and renames the time until which a restarted collector is awaited.
    "UPDATE meta SET record = global_6(record) WHERE key = 'global';",
    # Schema 7 also counts the time and the energy of machines that are on. The periods that were
    # seen before it lack those totals, and must not be taken for ones in which they were 0.
    "ALTER TABLE seen ADD COLUMN has_use INTEGER NOT NULL DEFAULT 0;",
)


def add_functions(connection: sqlite3.Connection) -> None:
    """Gives the connection the SQL functions that the steps call.

    Records are converted in Python, because SQLite's JSON functions round their numbers.
    """
    connection.create_function("machine_2", 2, _machine_2)
    connection.create_function("global_2", 1, _global_2)
    connection.create_function("global_6", 1, _global_6)


def _machine_2(text: str, held: bool) -> str:
    record = json.loads(text)
    record["unused_count"] = record.pop("misses")
    record["awaiting_job"] = record.pop("arrival")
    failure, gated = record.pop("gate_failure"), record.pop("gated")
    if held and failure in ("", "not_opening"):
        record["gate_stage"] = "holding"
    else:
        record["gate_stage"] = failure or ("opening" if gated else "untouched")
    if stop := record.pop("stop"):
        stages = {
            "undoing": "undoing",
            "ordered": "ordered",
            "fenced": "drained",
            "deadline": "draining",
        }
        stage = next((stage for flag, stage in stages.items() if stop[flag]), "waiting")
        stop = {"reason": stop["reason"], "stage": stage, "deadline": stop["deadline"]}
    return json.dumps(record | {"power_down": stop})


def _global_2(text: str) -> str:
    record = json.loads(text)
    record["breaker_since"] = record.pop("breaker_opened_at")
    record["breaker"] = "open" if record["breaker_since"] else "closed"
    record["class_backoffs"] = record.pop("strikes")
    record["warmup_until"] = record.pop("doubt_until")
    return json.dumps(record)


def _global_6(text: str) -> str:
    record, by_kind = json.loads(text), {}
    record["reports_due"] = record.pop("warmup_until")
    for each in record.pop("class_backoffs", ()):
        kind = each["job_class"][:8]
        by_kind[kind] = {
            "kind": kind,
            "submitter": "",
            "tries": each["unused"],
            "repeats": each["blocks"],
            "tried_at": each.get("tried_at", 0.0),
            "paused_until": each["until"],
        }
    for each in record.pop("submitter_backoffs", ()):
        for kind in each["kinds"]:
            pause = {"submitter": each["submitter"], "unconfirmed_paused_until": each["until"]}
            by_kind[kind] = by_kind.get(kind, {"kind": kind, "tries": 1}) | pause
    return json.dumps(record | {"track_records": list(by_kind.values())})
