"""The databases that releases wrote, kept as SQL dumps that are never edited.

1.0.0/pool     has every kind of record, and a closed breaker.
1.0.0/breaker  has an open breaker, which has emptied its list of results.
1.1.0/pool     is a simulated pool at one moment. Each machine is named for what it shows.
1.1.0/real     is from the daemon on a real pool, so its cached ads are whole.
1.1.0/rare     has the fields and codes that are too rare or brief for one pool. That release made
               the records in its simulated tests, and its store wrote them into one database.
"""

import json
import sqlite3
from contextlib import closing
from pathlib import Path

from roosterd.store.database import FILE_NAME

_FOLDER = Path(__file__).parent / "samples"
SAMPLES = sorted(f"{file.parent.name}/{file.stem}" for file in _FOLDER.glob("*/*.sql"))
END_1_0 = 1_750_000_000  # Both samples of 1.0.0 were written at this moment.
END_1_1 = 1_760_000_000  # 1.1.0/pool was written at this moment.
NOTE = 'the fan\'s "rattle" in the café'

# These tables have a key of several columns. That of any other table is its first column.
_KEY_LENGTHS = {"daily": 4, "seen": 2}


def _dump(sample):
    return (_FOLDER / f"{sample}.sql").read_text(encoding="utf-8")


def restore(state_dir, sample="1.0.0/pool"):
    with closing(sqlite3.connect(state_dir / FILE_NAME)) as db:
        db.execute("PRAGMA synchronous = OFF")
        db.executescript(_dump(sample))


def rows(db):
    """Returns each table's rows by their key, with their JSON parsed."""
    query = "SELECT name FROM sqlite_master WHERE type = 'table' AND name NOT LIKE 'sqlite%'"
    return {table: dict(_rows_of(db, table)) for (table,) in db.execute(query).fetchall()}


def _rows_of(db, table):
    cursor = db.execute(f"SELECT * FROM {table}")
    names = [column[0] for column in cursor.description]
    for values in cursor:
        row = dict(zip(names, values, strict=True))
        for name in ("record", "jobs"):
            if row.get(name):
                row[name] = json.loads(row[name])
        key = values[: _KEY_LENGTHS[table]] if table in _KEY_LENGTHS else values[0]
        yield key, row


def rows_in(file):
    with closing(sqlite3.connect(file)) as db:
        return rows(db)


def released_rows(sample):
    """Returns the rows of a sample, which no code of roosterd has read or migrated."""
    with closing(sqlite3.connect(":memory:")) as db:
        db.executescript(_dump(sample))
        return rows(db)


def released_records(sample, table):
    return {key: row["record"] for key, row in released_rows(sample)[table].items()}
