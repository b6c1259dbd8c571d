"""Reads and writes the stored state. Rows and JSON go no further than this module."""

import json
import sqlite3
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import closing, contextmanager, nullcontext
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

# This key of `meta` has the id of the last event that a release without daily totals wrote.
_LAST_EVENT_WITHOUT_TOTALS = "totals_lack_events_to"
_MACHINE = TypeAdapter(Machine)
_WAKE = TypeAdapter(Wake)
_HOLDS = TypeAdapter(tuple[Hold, ...])
_GLOBAL = TypeAdapter(GlobalState)
_EVENT = TypeAdapter(Event)
_DISK_ERRORS = tuple(
    f"SQLITE_{code}" for code in ("FULL", "IOERR", "READONLY", "CANTOPEN", "PERM", "PROTOCOL")
)


class Override(NamedTuple):
    """A setting's value that was given by command, with who gave it and when."""

    value: str
    who: str
    at: float


@contextmanager
def _explained(path: Path | None) -> Iterator[None]:
    """Turns an error of the database or of its file into a StoreError that names the remedy."""
    try:
        yield
    except (OSError, sqlite3.DatabaseError, ValueError) as error:
        cause = str(error).partition("\n")[0]
        name = getattr(error, "sqlite_errorname", "")
        if name.startswith(("SQLITE_BUSY", "SQLITE_LOCKED")):
            remedy = "End the other program that has it open for writing"
        elif isinstance(error, OSError) or name.startswith(_DISK_ERRORS):
            remedy = "Check that its disk has room, and that this user may read and write state_dir"
        else:
            raise StoreError(f"{path} is corrupt ({cause:.200}). {RECOVERY}") from error
        raise StoreError(f"cannot use {path}: {cause}. {remedy}") from error


def _read_records(db: sqlite3.Connection) -> tuple[GlobalState, list[Machine]]:
    """Reads the whole stored state. Raises ValueError for a record that cannot be trusted."""
    wakes = {
        name: _WAKE.validate_json(record)
        for name, record in db.execute("SELECT machine, record FROM wakes")
    }
    holds = {
        name: _HOLDS.validate_json(record) for name, record in db.execute("SELECT * FROM holds")
    }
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
        json.loads(record)  # A damaged record must be found now, and not at its first use.
    return _GLOBAL.validate_json(meta.get("global", "{}")), machines


def _write_machine(
    db: sqlite3.Connection, name: str, before: Machine | None, machine: Machine | None
) -> None:
    """Stores a machine, or with None deletes it. Its wake and holds are written if they differ."""
    if machine:
        record = _MACHINE.dump_json(machine, exclude={"wake", "holds"}).decode()
        db.execute("REPLACE INTO machines (name, record) VALUES (?, ?)", (name, record))
    else:
        db.execute("DELETE FROM machines WHERE name = ?", (name,))
        db.execute("DELETE FROM ads WHERE machine IN (?, ?)", (name, LAST_GOOD + name))
    wake, holds = _wake_and_holds(machine)
    wake_before, holds_before = _wake_and_holds(before)
    if wake != wake_before:
        _put_or_delete(db, "wakes", name, _WAKE.dump_json(wake) if wake else None)
    if holds != holds_before:
        _put_or_delete(db, "holds", name, _HOLDS.dump_json(holds) if holds else None)


def _wake_and_holds(machine: Machine | None) -> tuple[Wake | None, tuple[Hold, ...]]:
    if machine is None:
        return None, ()
    return machine.wake, machine.holds


def _put_or_delete(db: sqlite3.Connection, table: str, name: str, record: bytes | None) -> None:
    if record is None:
        db.execute(f"DELETE FROM {table} WHERE machine = ?", (name,))
    else:
        db.execute(f"REPLACE INTO {table} (machine, record) VALUES (?, ?)", (name, record.decode()))


def _add_to_counters(db: sqlite3.Connection, counters: Mapping[CounterKey, float]) -> None:
    rows = ((json.dumps([name, *labels]), value) for (name, labels), value in counters.items())
    db.executemany(
        "INSERT INTO tallies VALUES (?, ?) "
        "ON CONFLICT (key) DO UPDATE SET value = value + excluded.value",
        rows,
    )


def _event_row(event: Event) -> tuple[float, str, str]:
    """Returns the event's columns `at`, `machine` and `record`."""
    return event.at, event.machine, _EVENT.dump_json(event).decode()


def _event_filter(machines: Collection[str] | None, since: float) -> tuple[str, dict[str, object]]:
    """Returns a condition on events, and its values. With None, any machine's events meet it."""
    if machines is None:
        return "at >= :since", {"since": since}
    condition = "at >= :since AND machine IN (SELECT value FROM json_each(:names))"
    return condition, {"since": since, "names": json.dumps(list(machines))}


class Store:
    """One open database. Any method may raise StoreError."""

    def __init__(self, state_dir: Path | None, *, copy: bool = False) -> None:
        """With `copy`, or with no directory, the store lives in memory and changes no file."""
        self.path = state_dir / FILE_NAME if state_dir else None
        self._watch: FileWatch | None = None
        with _explained(self.path):
            if self.path and not copy:
                self._open_file(self.path)
            else:
                self._db = opening.open_copy(self.path)
        self._overrides = self.overrides()  # These are needed if the file has to be written anew.

    def _open_file(self, path: Path) -> None:
        self._db = opening.open_for_writing(path, _read_records)
        self._watch = FileWatch(path, self._db)

    def close(self) -> None:
        self._db.close()

    @contextmanager
    def _transaction(self) -> Iterator[sqlite3.Connection]:
        own_use = self._watch.own_use() if self._watch else nullcontext()
        with _explained(self.path), own_use, self._db:
            yield self._db

    def rewrite_if_replaced(self, state: StoredState) -> str:
        """Writes the file anew if another program has deleted or overwritten it, and says so.

        Returns a sentence on what happened, or "" if nothing did. `state` must have no open
        transaction. It is the truth, and the rest is saved if readable.
        """
        if not (self._watch and self.path and self._is_replaced(self._watch, state)):
            return ""
        with _explained(self.path), closing(opening.open_copy(None)) as db:
            lost = replacement.copy_readable(self._db, db)
            self._write_from_memory(db, state)
            kept = replacement.install(db, self.path, close_old=self._db.close)
            self._open_file(self.path)
        fate = f"overwritten; what was found is now {kept}" if kept else "deleted"
        without = f", without {' and '.join(lost)}" if lost else ""
        return f"{self.path} was {fate}. roosterd has written it anew{without}"

    def _write_from_memory(self, db: sqlite3.Connection, state: StoredState) -> None:
        with db:
            record = _GLOBAL.dump_json(state.global_state).decode()
            db.execute("REPLACE INTO meta VALUES ('global', ?)", [record])
            for name, machine in state.machines.items():
                _write_machine(db, name, before=None, machine=machine)
            rows = ((key, *override) for key, override in self._overrides.items())
            db.executemany("INSERT INTO overrides VALUES (?, ?, ?, ?)", rows)

    def _is_replaced(self, watch: FileWatch, state: StoredState) -> bool:
        """Says whether the file has ceased to hold this state.

        Another program's commit is harmless as long as it leaves roosterd's records alone.
        """
        try:
            if watch.check_for_change():
                return True
            if not watch.take_other_commits():
                return watch.check_for_change()  # The file may have changed since the first look.
            global_state, machines = _read_records(self._db)
        except (sqlite3.DatabaseError, ValueError):
            return True
        by_name = {machine.name: machine for machine in machines}
        return global_state != state.global_state or by_name != state.machines

    def load(self, policy: Policy) -> PoolState:
        """Returns the stored state, under this policy."""
        with self._transaction() as db:
            return PoolState(policy, *_read_records(db))

    def commit(self, state: StoredState, meta: Mapping[str, str]) -> None:
        """Stores the whole of the state's open transaction, or none of it."""
        changes = state.transaction
        if state.global_state != changes.global_before:
            meta = {**meta, "global": _GLOBAL.dump_json(state.global_state).decode()}
        has_counts = bool(changes.counters or changes.totals or changes.seen)
        if not (meta or changes.machines_before or changes.events or has_counts):
            return
        with self._transaction() as db:
            db.executemany("REPLACE INTO meta VALUES (?, ?)", meta.items())
            for name, before in changes.machines_before.items():
                _write_machine(db, name, before, state.machines.get(name))
            db.executemany(
                "INSERT INTO events (at, machine, record) VALUES (?, ?, ?)",
                map(_event_row, changes.events),
            )
            _add_to_counters(db, changes.counters)
            daily.add_counted(db, state.now, changes.totals, changes.seen)

    def daily_rows(self, start: float, end: float) -> daily.DailyRows:
        with self._transaction() as db:
            return daily.read(db, start, end)

    def first_seen(self) -> float | None:
        """Returns the time from which there are daily totals, or None if there are none."""
        with self._transaction() as db:
            first: float | None = db.execute("SELECT min(first) FROM seen").fetchone()[0]
        return first

    def events_without_totals(self) -> list[Event]:
        """Returns the events that a release without daily totals has left."""
        last_id = int(self.meta(_LAST_EVENT_WITHOUT_TOTALS) or 0)
        if not last_id:
            return []
        with self._transaction() as db:
            rows = db.execute("SELECT record FROM events WHERE id <= ? ORDER BY id", [last_id])
            return [_EVENT.validate_json(record) for (record,) in rows]

    def add_rebuilt_totals(
        self, totals: Iterable[tuple[str, TotalKey, float]], first: float, last: float
    ) -> None:
        """Adds the totals of `events_without_totals`, which ran from `first` to `last`."""
        with self._transaction() as db:
            daily.add(db, totals)
            daily.add_seen(db, daily.Period(first, last, rebuilt=True, has_use=False))
            db.execute("DELETE FROM meta WHERE key = ?", [_LAST_EVENT_WITHOUT_TOTALS])

    def set_meta(self, key: str, record: Callable[[], str]) -> None:
        """Stores a JSON record. It comes as a function, which `UnsavedStore` never calls."""
        with self._transaction() as db:
            db.execute("REPLACE INTO meta VALUES (?, ?)", (key, record()))

    def meta(self, key: str) -> str | None:
        with self._transaction() as db:
            row = db.execute("SELECT record FROM meta WHERE key = ?", (key,)).fetchone()
        return str(row[0]) if row else None

    def events(
        self, machines: Collection[str] | None, since: float, after_id: int, limit: int
    ) -> list[tuple[int, Event]]:
        """Returns events with their ids, oldest first."""
        wanted, values = _event_filter(machines, since)
        query = f"SELECT id, record FROM events WHERE id > :id AND {wanted} ORDER BY id"
        with self._transaction() as db:
            rows = db.execute(f"{query} LIMIT :limit", values | {"id": after_id, "limit": limit})
            return [(number, _EVENT.validate_json(record)) for number, record in rows]

    def copy_events(self, events: Iterable[tuple[int, Event]]) -> None:
        """Adds the events of another store, under the ids that they have there."""
        rows = ((number, *_event_row(event)) for number, event in events)
        with self._transaction() as db:
            db.executemany("INSERT INTO events (id, at, machine, record) VALUES (?, ?, ?, ?)", rows)

    def cut_off_events(
        self, machines: Collection[str] | None, since: float, keep: int
    ) -> tuple[int, int]:
        """Returns the last id, and the number, of the events before the latest `keep` ones."""
        wanted, values = _event_filter(machines, since)
        older = f"SELECT id FROM events WHERE {wanted} ORDER BY id DESC LIMIT -1 OFFSET :keep"
        query = f"SELECT coalesce(max(id), 0), count(*) FROM ({older})"
        with self._transaction() as db:
            last_id, count = db.execute(query, values | {"keep": keep}).fetchone()
        return last_id, count

    def last_event_id(self) -> int:
        with self._transaction() as db:
            return int(db.execute("SELECT coalesce(max(id), 0) FROM events").fetchone()[0])

    def prune(self, most: int, oldest: float) -> None:
        """Deletes the events from before `oldest`, and all but the latest `most`."""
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
        """Stores each machine's ads. Its last good ones are kept while the latest are not good."""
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
        """Stores the override of a setting, or with None removes it."""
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
