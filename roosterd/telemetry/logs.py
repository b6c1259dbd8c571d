"""The daemon's log, which is readable lines on a terminal and JSON anywhere else."""

import sys
from collections.abc import Iterable, Mapping
from logging import DEBUG, ERROR, INFO, WARNING

import structlog
from structlog.typing import EventDict, Processor, WrappedLogger

from roosterd.core.enums.events import EventKind
from roosterd.core.model.event import Event
from roosterd.errors import printable

log = structlog.get_logger()

_LEVELS = {  # Any other kind of event is logged at INFO.
    EventKind.DISCOVERED: DEBUG,
    EventKind.BUSY: DEBUG,
    EventKind.IDLE: DEBUG,
    EventKind.MISSING: WARNING,
    EventKind.UNHEALTHY: WARNING,
    EventKind.UNREACHABLE: WARNING,
    EventKind.METHOD_FAILED: WARNING,
    EventKind.OVERDUE: WARNING,
    EventKind.POWER_CUT: WARNING,
    EventKind.NOT_SWITCHED: WARNING,
    EventKind.FAILED: WARNING,
    EventKind.UNWAKEABLE: WARNING,
    EventKind.FUTILE: WARNING,
    EventKind.EVICTING: WARNING,
    EventKind.STOP_UNDONE: WARNING,
    EventKind.CLOCK_STEPPED: WARNING,
    EventKind.QUARANTINED: ERROR,
    EventKind.GATE_FAILED: ERROR,
    EventKind.BREAKER_OPENED: ERROR,
    EventKind.DEVICE_BARRED: ERROR,
    EventKind.DATABASE_REWRITTEN: ERROR,
}


class _Stderr:
    """Writes to whatever sys.stderr is at the time."""

    def msg(self, line: str) -> None:
        sys.stderr.write(f"{line}\n")

    debug = info = warning = error = critical = exception = msg


def configure(level: str, style: str) -> None:
    """Sets the log up, with the values of log.level and log.format."""
    is_terminal = sys.stderr.isatty()
    ending: list[Processor]
    if style == "console" or (style == "auto" and is_terminal):
        stamper = structlog.processors.TimeStamper("%H:%M:%S", utc=False)
        ending = [_escape, structlog.dev.ConsoleRenderer(colors=is_terminal, pad_event_to=16)]
    else:
        stamper = structlog.processors.TimeStamper("iso", utc=True)
        ending = [structlog.processors.format_exc_info, structlog.processors.JSONRenderer()]
    structlog.configure(
        processors=[structlog.processors.add_log_level, stamper, *ending],
        wrapper_class=structlog.make_filtering_bound_logger(level),
        logger_factory=lambda *_: _Stderr(),
    )


def _escape(logger: WrappedLogger, method: str, line: EventDict) -> EventDict:
    """Escapes the values, because text that comes from users must not steer the terminal."""
    if line.get("exc_info"):  # The default formatter would print local variables, secrets too.
        line = structlog.processors.format_exc_info(logger, method, line)
    return {
        key: printable(value) if isinstance(value, str) and key != "exception" else value
        for key, value in line.items()
    }


def log_events(events: Iterable[Event]) -> None:
    """Logs each event at the level of its kind, without its empty fields."""
    for event in events:
        about = {"machine": event.machine, "wake_id": event.wake_id, "state": event.state}
        fields = {**about, "reason": event.reason, **event.detail}
        shown = {key: value for key, value in fields.items() if value not in ("", None, [])}
        log.log(_LEVELS.get(event.kind, INFO), str(event.kind), **shown)


class Conditions:
    """The lasting faults. Each is logged when it begins and when it ends, not at every cycle."""

    def __init__(self) -> None:
        self._by_kind: dict[str, Mapping[str, str]] = {}

    def report(self, kind: str, conditions: Mapping[str, str]) -> None:
        """Takes all that is wrong of this kind now, as a message for each subject."""
        before = self._by_kind.get(kind, {})
        self._by_kind[kind] = conditions
        for subject, message in conditions.items():
            if before.get(subject) != message:
                log.warning(kind, subject=subject, message=message)
        for subject in before.keys() - conditions.keys():
            log.info("recovered", subject=subject, trouble=kind)

    def has(self, kind: str, subject: str) -> bool:
        return subject in self._by_kind.get(kind, ())

    def current(self) -> list[dict[str, str]]:
        return [
            {"kind": kind, "subject": subject, "message": message}
            for kind, conditions in self._by_kind.items()
            for subject, message in conditions.items()
        ]
