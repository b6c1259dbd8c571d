"""The databases that release 1.0.0 wrote, kept as SQL dumps that are never edited.

There are two, because the breaker empties its list of results when it opens: `pool` has every
kind of record and a closed breaker, and `breaker` has an open one.
"""

import json
import sqlite3
from contextlib import closing
from pathlib import Path

from roosterd.store.database import FILE_NAME

SAMPLES = ("pool", "breaker")
END = 1_750_000_000  # Both samples were written at this moment.
NOTE = 'the fan\'s "rattle" in the café'

# The first column of each table is its key.
COLUMNS = {
    "meta": ("key", "record"),
    "machines": ("name", "record", "state", "failures"),
    "wakes": ("machine", "record", "id", "jobs", "state", "method", "attempt", "deadline"),
    "holds": ("machine", "record"),
    "events": ("id", "at", "machine", "record", "kind", "reason"),
    "tallies": ("key", "value"),
    "ads": ("machine", "version", "packed"),
    "overrides": ("key", "value", "who", "at"),
}


def _dump(sample):
    return (Path(__file__).parent / "samples/1.0.0" / f"{sample}.sql").read_text(encoding="utf-8")


def restore(state_dir, sample="pool"):
    with closing(sqlite3.connect(state_dir / FILE_NAME)) as db:
        db.execute("PRAGMA synchronous = OFF")
        db.executescript(_dump(sample))


def rows(db):
    """Returns each table's rows by their key, with their JSON parsed."""

    def parsed(column, value):
        return json.loads(value) if value and column in ("record", "jobs") else value

    return {
        table: {
            row[0]: {name: parsed(name, value) for name, value in zip(names, row, strict=True)}
            for row in db.execute(f"SELECT {', '.join(names)} FROM {table}")
        }
        for table, names in COLUMNS.items()
    }


def released_rows(sample):
    """Returns the rows of a sample, which no code of roosterd has read or migrated."""
    with closing(sqlite3.connect(":memory:")) as db:
        db.executescript(_dump(sample))
        return rows(db)


def released_records(sample, table):
    return {key: row["record"] for key, row in released_rows(sample)[table].items()}
