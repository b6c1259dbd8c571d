"""Turns the [[hold]] and [[window]] tables into the calendar that the lifecycle follows."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from functools import partial

from roosterd.core.enums.service import WindowKind
from roosterd.core.model.service import Window
from roosterd.core.policy import CalendarEntry, TimeSpan
from roosterd.errors import MAX_PROBLEMS, HostError
from roosterd.inventory.recurrence import Recurrence
from roosterd.inventory.selection import Selectable, Selection, in_settings
from roosterd.inventory.tables import HoldTable, InventoryInput, WindowTable

MAX_WINDOWS = 1000
MAX_RULES = 200
_EFFECTS = ("keep_on", "no_jobs", "spares", "max_watts")


class Calendar:
    """The holds and windows of the file, each with the selection of its machines."""

    def __init__(
        self, tables: InventoryInput, groups: Collection[str], problems: list[str]
    ) -> None:
        """Adds the mistakes in the tables to `problems`."""
        self._entries: list[tuple[CalendarEntry, Selection | None]] = []
        file = str(tables.toml_file)
        names = set()
        if len(tables.windows) > MAX_WINDOWS:
            problems.append(f"{tables.windows[-1].place}: over {MAX_WINDOWS} windows; use days")
        recurring = [table for table in tables.windows if table.rrule]
        if len(recurring) > MAX_RULES:
            problems.append(f"{recurring[-1].place}: over {MAX_RULES} rrules; use days or dates")
            return
        given: list[HoldTable | WindowTable] = [*tables.holds, *tables.windows[:MAX_WINDOWS]]
        for table in given:
            if len(problems) > MAX_PROBLEMS:  # No more are shown, and a bad rrule takes a while.
                break
            try:
                entry = _hold(table, file) if isinstance(table, HoldTable) else _window(table, file)
                selection = in_settings(table.hosts, groups) if table.hosts else None
                self._entries.append((entry, selection))
            except HostError as error:
                problems.append(f"{table.place}: hosts: {error}")
            except ValueError as error:
                problems.append(f"{table.place}: {error}")
            if isinstance(table, WindowTable):
                if table.name.casefold() in names:
                    problems.append(f"{table.place}: there is already a window {table.name}")
                names.add(table.name.casefold())

    def __bool__(self) -> bool:
        return bool(self._entries)

    def names(self) -> set[str]:
        """Returns the machines that the tables spell out."""
        selections = [selection for _, selection in self._entries if selection]
        return {name.lower() for selection in selections for name in selection.spellings()}

    def entries(self, machines: Sequence[Selectable]) -> Iterator[CalendarEntry]:
        """Yields each hold and window, with those of these machines that it covers."""
        for entry, selection in self._entries:
            covered = frozenset(selection.filter(machines)) if selection else None
            yield entry._replace(window=replace(entry.window, machines=covered))


def _hold(table: HoldTable, file: str) -> CalendarEntry:
    if table.end and table.end <= table.start:
        raise ValueError("the hold's end is not after its start; correct one")
    hosts = ",".join(table.hosts)
    window = Window(WindowKind.HOLD, table.reason, hosts, table.by, file, no_jobs=True)
    return CalendarEntry(window, partial(_unless_over, TimeSpan(table.start, table.end)))


def _unless_over(span: TimeSpan, now: float) -> TimeSpan | None:
    """Returns the span unless it has ended. An end of 0 is none."""
    return None if 0 < span.end <= now else span


def _window(table: WindowTable, file: str) -> CalendarEntry:
    spares = table.spares if "spares" in table.given else None
    if not (table.keep_on or table.no_jobs or table.max_watts or spares is not None):
        raise ValueError(f"the window changes nothing; set one of {', '.join(_EFFECTS)}")
    if (table.drain_before or table.evict) and not table.no_jobs:
        raise ValueError("drain_before and evict go with no_jobs = true; set that too")
    if table.drain_to_cap and not table.max_watts:
        raise ValueError("drain_to_cap needs a cap; set max_watts in this window")
    window = Window(
        WindowKind.WINDOW,
        table.name,
        ",".join(table.hosts),
        table.by,
        file,
        keep_on=table.keep_on,
        no_jobs=table.no_jobs,
        drain_before=table.drain_before,
        evict=table.evict,
        spares=spares,
        max_watts=table.max_watts,
        drain_to_cap=table.drain_to_cap,
    )
    return CalendarEntry(window, Recurrence(table).first_ending_after)
