"""Reads and writes the stored state. Rows and JSON go no further than this module."""

import json
import sqlite3
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import closing, contextmanager, nullcontext, suppress
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from pydantic import TypeAdapter

from roosterd.core.collector_view import LAST_GOOD, NOT_GOOD, CachedAds
from roosterd.core.enums.events import CounterName
from roosterd.core.enums.machines import State
from roosterd.core.lifecycle.state import PoolState
from roosterd.core.lifecycle.stored_state import CounterKey, StoredState, TotalKey
from roosterd.core.model.event import Event
from roosterd.core.model.machine import Machine
from roosterd.core.model.pool import GlobalState
from roosterd.core.model.service import Hold
from roosterd.core.model.wake import Wake
from roosterd.core.policy import Policy
from roosterd.errors import StoreError
from roosterd.store import daily, opening, replacement
from roosterd.store.opening import RECOVERY
from roosterd.store.replacement import FileWatch

FILE_NAME = "roosterd.db"

_LACKING = "totals_lack_events_to"
_MACHINE, _WAKE, _HOLDS = TypeAdapter(Machine), TypeAdapter(Wake), TypeAdapter(tuple[Hold, ...])
_GLOBAL, _EVENT = TypeAdapter(GlobalState), TypeAdapter(Event)
_DISK_ERRORS = tuple(
    f"SQLITE_{code}" for code in ("FULL", "IOERR", "READONLY", "CANTOPEN", "PERM", "PROTOCOL")
)


class Override(NamedTuple):
    value: str
    who: str
    at: float


@contextmanager
def _explained(path: Path | None) -> Iterator[None]:
    try:
        yield
    except (OSError, sqlite3.DatabaseError, ValueError) as error:
        cause, name = str(error).partition("\n")[0], getattr(error, "sqlite_errorname", "")
        if name.startswith(("SQLITE_BUSY", "SQLITE_LOCKED")):
            remedy = "End the other program that has it open for writing"
        elif isinstance(error, OSError) or name.startswith(_DISK_ERRORS):
            remedy = "Check that its disk has room, and that this user may read and write state_dir"
        else:
            raise StoreError(f"{path} is corrupt ({cause:.200}). {RECOVERY}") from error
        raise StoreError(f"cannot use {path}: {cause}. {remedy}") from error


def _read_records(db: sqlite3.Connection) -> tuple[GlobalState, list[Machine]]:
    wakes = {n: _WAKE.validate_json(r) for n, r in db.execute("SELECT machine, record FROM wakes")}
    holds = {n: _HOLDS.validate_json(r) for n, r in db.execute("SELECT * FROM holds")}
    machines = []
    for name, record in db.execute("SELECT name, record FROM machines"):
        machine = _MACHINE.validate_json(record)
        if name in wakes or name in holds:
            machine = replace(machine, wake=wakes.get(name), holds=holds.get(name, ()))
        if bool(machine.wake) != (machine.state in (State.QUEUED, State.WAKING)):
            raise ValueError(f"{name} is {machine.state}, which its wakes contradict")
        machines.append(machine)
    meta = dict(db.execute("SELECT key, record FROM meta"))
    for record in meta.values():
        json.loads(record)
    return _GLOBAL.validate_json(meta.get("global", "{}")), machines


def _write(
    db: sqlite3.Connection, name: str, before: Machine | None, machine: Machine | None
) -> None:
    if machine:
        record = _MACHINE.dump_json(machine, exclude={"wake", "holds"}).decode()
        db.execute("REPLACE INTO machines (name, record) VALUES (?, ?)", (name, record))
    else:
        db.execute("DELETE FROM machines WHERE name = ?", (name,))
        db.execute("DELETE FROM ads WHERE machine IN (?, ?)", (name, LAST_GOOD + name))
    wake, holds = (machine.wake, machine.holds) if machine else (None, ())
    if wake != (before and before.wake):
        _put(db, "wakes", name, wake and _WAKE.dump_json(wake))
    if holds != (before.holds if before else ()):
        _put(db, "holds", name, holds and _HOLDS.dump_json(holds))


def _put(db: sqlite3.Connection, table: str, name: str, record: object) -> None:
    if isinstance(record, bytes):
        statement = f"REPLACE INTO {table} (machine, record) VALUES (?, ?)"
        db.execute(statement, (name, record.decode()))
    else:
        db.execute(f"DELETE FROM {table} WHERE machine = ?", (name,))


class Store:
    def __init__(self, state_dir: Path | None, *, copy: bool = False) -> None:
        """With `copy`, or with no directory, the store lives in memory and changes no file."""
        self.path = state_dir and state_dir / FILE_NAME
        with _explained(self.path):
            if self.path and not copy:
                self._db = opening.open_for_writing(self.path, _read_records)
            else:
                self._db = opening.open_copy(self.path)
            self._watch = FileWatch(self.path, self._db) if self.path and not copy else None
        self._overrides = self.overrides()

    def close(self) -> None:
        self._db.close()

    @contextmanager
    def _transaction(self) -> Iterator[sqlite3.Connection]:
        with (
            _explained(self.path),
            self._watch.own_use() if self._watch else nullcontext(),
            self._db,
        ):
            yield self._db

    def rewrite_if_replaced(self, state: StoredState) -> str:
        """Writes the file anew if another program has deleted or overwritten it, and says so.

        `state` must have no open transaction. It is the truth, and the rest is saved if readable.
        """
        if not (self._watch and self.path and self._is_replaced(self._watch, state)):
            return ""
        with _explained(self.path), closing(opening.open_copy(None)) as db:
            lost = replacement.copy_readable(self._db, db)
            with db:
                record = _GLOBAL.dump_json(state.global_state).decode()
                db.execute("REPLACE INTO meta VALUES ('global', ?)", [record])
                for name, machine in state.machines.items():
                    _write(db, name, None, machine)
                rows = ((key, *override) for key, override in self._overrides.items())
                db.executemany("INSERT INTO overrides VALUES (?, ?, ?, ?)", rows)
            kept = replacement.install(db, self.path, self._db.close)
            self._db = opening.open_for_writing(self.path, _read_records)
            self._watch = FileWatch(self.path, self._db)
        found = f"overwritten; what was found is now {kept}" if kept else "deleted"
        without = f", without {' and '.join(lost)}" if lost else ""
        return f"{self.path} was {found}. roosterd has written it anew{without}"

    def _is_replaced(self, watch: FileWatch, state: StoredState) -> bool:
        """Another program's commit is harmless as long as it leaves roosterd's records alone."""
        with suppress(sqlite3.DatabaseError, ValueError):
            if not watch.has_changed() and watch.has_other_commits():
                stored, machines = _read_records(self._db)
                return (stored, {m.name: m for m in machines}) != (
                    state.global_state,
                    state.machines,
                )
            return watch.has_changed()
        return True

    def load(self, policy: Policy) -> PoolState:
        with self._transaction() as db:
            return PoolState(policy, *_read_records(db))

    def commit(self, state: StoredState, meta: Mapping[str, str]) -> None:
        """Stores the whole of the state's open transaction, or none of it."""
        changes = state.transaction
        if state.global_state != changes.global_before:
            meta = {**meta, "global": _GLOBAL.dump_json(state.global_state).decode()}
        counts = changes.counters or changes.totals or changes.seen
        if not (meta or changes.machines_before or changes.events or counts):
            return
        with self._transaction() as db:
            db.executemany("REPLACE INTO meta VALUES (?, ?)", meta.items())
            for name, before in changes.machines_before.items():
                _write(db, name, before, state.machines.get(name))
            db.executemany(
                "INSERT INTO events (at, machine, record) VALUES (?, ?, ?)",
                ((e.at, e.machine, _EVENT.dump_json(e).decode()) for e in changes.events),
            )
            db.executemany(
                "INSERT INTO tallies VALUES (?, ?) "
                "ON CONFLICT (key) DO UPDATE SET value = value + excluded.value",
                (
                    (json.dumps([name, *labels]), n)
                    for (name, labels), n in changes.counters.items()
                ),
            )
            daily.add_at(db, state.now, changes.totals)
            if changes.seen:
                daily.add_seen(db, daily.Period(*changes.seen, rebuilt=False))

    def daily_rows(self, start: float, end: float) -> daily.DailyRows:
        with self._transaction() as db:
            return daily.read(db, start, end)

    def first_seen(self) -> float | None:
        with self._transaction() as db:
            first: float | None = db.execute("SELECT min(first) FROM seen").fetchone()[0]
        return first

    def events_without_totals(self) -> list[Event]:
        """Returns the events that a release without daily totals has left."""
        if not (last_id := int(self.meta(_LACKING) or 0)):
            return []
        with self._transaction() as db:
            rows = db.execute("SELECT record FROM events WHERE id <= ? ORDER BY id", [last_id])
            return [_EVENT.validate_json(record) for (record,) in rows]

    def add_rebuilt_totals(
        self, totals: Iterable[tuple[str, TotalKey, float]], first: float, last: float
    ) -> None:
        with self._transaction() as db:
            daily.add(db, totals)
            daily.add_seen(db, daily.Period(first, last, rebuilt=True))
            db.execute("DELETE FROM meta WHERE key = ?", [_LACKING])

    def set_meta(self, key: str, record: Callable[[], str]) -> None:
        with self._transaction() as db:
            db.execute("REPLACE INTO meta VALUES (?, ?)", (key, record()))

    def meta(self, key: str) -> str | None:
        with self._transaction() as db:
            row = db.execute("SELECT record FROM meta WHERE key = ?", (key,)).fetchone()
        return row and str(row[0])

    def events(
        self, machines: Collection[str] | None, since: float, after_id: int, limit: int
    ) -> list[tuple[int, Event]]:
        """Returns events with their ids, oldest first."""
        named = "" if machines is None else "AND machine IN (SELECT value FROM json_each(:names))"
        query = f"SELECT id, record FROM events WHERE id > :id AND at >= :since {named} ORDER BY id"
        values = {"id": after_id, "since": since, "names": json.dumps(list(machines or ()))}
        with self._transaction() as db:
            rows = db.execute(f"{query} LIMIT :limit", values | {"limit": limit})
            return [(number, _EVENT.validate_json(record)) for number, record in rows]

    def copy_events(self, events: Iterable[tuple[int, Event]]) -> None:
        """Adds the events of another store, under the ids that they have there."""
        rows = ((number, e.at, e.machine, _EVENT.dump_json(e).decode()) for number, e in events)
        with self._transaction() as db:
            db.executemany("INSERT INTO events (id, at, machine, record) VALUES (?, ?, ?, ?)", rows)

    def cut_off_events(
        self, machines: Collection[str] | None, since: float, keep: int
    ) -> tuple[int, int]:
        """Returns the last id, and the number, of the events that come before the latest ones."""
        named = "" if machines is None else "AND machine IN (SELECT value FROM json_each(:names))"
        older = f"SELECT id FROM events WHERE at >= :since {named} ORDER BY id DESC"
        query = f"SELECT coalesce(max(id), 0), count(*) FROM ({older} LIMIT -1 OFFSET :keep)"
        values = {"since": since, "names": json.dumps(list(machines or ())), "keep": keep}
        with self._transaction() as db:
            last_id, count = db.execute(query, values).fetchone()
        return last_id, count

    def last_event_id(self) -> int:
        with self._transaction() as db:
            return int(db.execute("SELECT coalesce(max(id), 0) FROM events").fetchone()[0])

    def prune(self, most: int, oldest: float) -> None:
        with self._transaction() as db:
            db.execute("DELETE FROM events WHERE at < ?", (oldest,))
            db.execute("DELETE FROM events WHERE id <= (SELECT max(id) FROM events) - ?", (most,))

    def join_old_days(self, now: float) -> None:
        with self._transaction() as db:
            daily.join_old_days(db, now)

    def counters(self) -> dict[CounterKey, float]:
        with self._transaction() as db:
            rows = [(json.loads(key), value) for key, value in db.execute("SELECT * FROM tallies")]
            return {(CounterName(name), tuple(labels)): value for (name, *labels), value in rows}

    def cached_ad_versions(self) -> dict[str, str]:
        with self._transaction() as db:
            return dict(db.execute("SELECT machine, version FROM ads"))

    def cached_ads(self, machines: Collection[str]) -> dict[str, bytes]:
        query = "SELECT machine, packed FROM ads WHERE machine IN (SELECT value FROM json_each(?))"
        with self._transaction() as db:
            return dict(db.execute(query, (json.dumps(list(machines)),)))

    def save_cached_ads(self, cached_ads: Mapping[str, CachedAds]) -> None:
        """Good ads are set aside while the latest ones are not good."""
        set_aside = (
            "REPLACE INTO ads SELECT ?, version, packed FROM ads "
            "WHERE machine = ? AND NOT instr(version, ?)"
        )
        with self._transaction() as db:
            for name, ads in cached_ads.items():
                if ads.version.endswith(NOT_GOOD):
                    db.execute(set_aside, (LAST_GOOD + name, name, NOT_GOOD))
                else:
                    db.execute("DELETE FROM ads WHERE machine = ?", (LAST_GOOD + name,))
                db.execute("REPLACE INTO ads VALUES (?, ?, ?)", (name, ads.version, ads.packed))

    def overrides(self) -> dict[str, Override]:
        with self._transaction() as db:
            return {key: Override(*rest) for key, *rest in db.execute("SELECT * FROM overrides")}

    def override_values(self) -> dict[str, str]:
        return {key: override.value for key, override in self.overrides().items()}

    def set_override(self, key: str, override: Override | None) -> None:
        with self._transaction() as db:
            db.execute("DELETE FROM overrides WHERE key = ?", (key,))
            if override:
                db.execute("INSERT INTO overrides VALUES (?, ?, ?, ?)", (key, *override))
        self._overrides = self.overrides()


class UnsavedStore(Store):
    """This store skips commits, for a run whose state nobody will read back."""

    def commit(self, state: StoredState, meta: Mapping[str, str]) -> None:
        pass

    def set_meta(self, key: str, record: Callable[[], str]) -> None:
        pass
