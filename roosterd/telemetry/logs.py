"""Readable lines on a terminal, JSON anywhere else."""

import logging
import sys
from collections.abc import Iterable, Mapping
from contextlib import suppress

import structlog
from structlog.typing import EventDict, Processor, WrappedLogger

from roosterd.core.enums import EventKind
from roosterd.core.model import Event
from roosterd.errors import printable

log = structlog.get_logger()

_LEVELS = {
    **dict.fromkeys([EventKind.DISCOVERED, EventKind.BUSY, EventKind.IDLE], logging.DEBUG),
    **dict.fromkeys(
        [
            EventKind.MISSING,
            EventKind.METHOD_FAILED,
            EventKind.OVERDUE,
            EventKind.POWER_CUT,
            EventKind.FAILED,
            EventKind.UNWAKEABLE,
            EventKind.FUTILE,
            EventKind.EVICTING,
            EventKind.STOP_UNDONE,
            EventKind.CLOCK_STEPPED,
        ],
        logging.WARNING,
    ),
    **dict.fromkeys(
        [EventKind.QUARANTINED, EventKind.GATE_FAILED, EventKind.BREAKER_OPENED], logging.ERROR
    ),
}


class _Stderr:
    def msg(self, line: str) -> None:
        with suppress(OSError):  # a full disk or a closed pipe costs the line, not the wake
            sys.stderr.write(f"{line}\n")
            sys.stderr.flush()

    debug = info = warning = error = critical = exception = msg


def configure(level: str, style: str) -> None:
    console = style == "console" or (style == "auto" and sys.stderr.isatty())
    ending: list[Processor] = (
        [_as_text, structlog.dev.ConsoleRenderer(colors=sys.stderr.isatty(), pad_event_to=16)]
        if console
        else [structlog.processors.format_exc_info, structlog.processors.JSONRenderer()]
    )
    structlog.configure(
        processors=[
            structlog.processors.add_log_level,
            structlog.processors.TimeStamper("%H:%M:%S" if console else "iso", utc=not console),
            *ending,
        ],
        wrapper_class=structlog.make_filtering_bound_logger(level),
        logger_factory=lambda *_: _Stderr(),
    )


def _as_text(_logger: WrappedLogger, _method: str, line: EventDict) -> EventDict:
    """Names and reasons come from users, and must not steer the terminal."""
    if line.get("exc_info"):  # the default formatter would print local variables, secrets too
        line = structlog.processors.format_exc_info(_logger, _method, line)
    return {
        key: printable(value) if isinstance(value, str) and key != "exception" else value
        for key, value in line.items()
    }


def log_events(events: Iterable[Event]) -> None:
    for event in events:
        about = {"machine": event.machine, "wake_id": event.wake_id, "state": event.state}
        fields = {**about, "reason": event.reason, **event.detail}
        shown = {key: value for key, value in fields.items() if value not in ("", None, [])}
        log.log(_LEVELS.get(event.kind, logging.INFO), str(event.kind), **shown)


class Conditions:
    """A lasting trouble is logged when it begins and when it ends, not at every cycle."""

    def __init__(self) -> None:
        self._by_kind: dict[str, Mapping[str, str]] = {}

    def report(self, kind: str, conditions: Mapping[str, str]) -> None:
        """`troubles` is all that is wrong of this kind now: a message for each subject."""
        before, self._by_kind[kind] = self._by_kind.get(kind, {}), conditions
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
