"""Asks the negotiator for a cycle, as a schedd does when it gets a job."""

from collections.abc import Callable
from functools import partial
from typing import TypeVar

import htcondor2
from htcondor2 import AdType

from roosterd.condor.call_records import Answers
from roosterd.condor.worker import knobs
from roosterd.condor.worker.collector.collectors import Collectors
from roosterd.condor.worker.forks import ask_each
from roosterd.condor.worker.rights import granted_to

T = TypeVar("T")

_RESCHEDULE = 421  # The bindings have no name for this command.
_RIGHTS = ("DAEMON", "ADVERTISE_SCHEDD", "ADMINISTRATOR")  # Any one of these is enough.
_WAIT = 2.0  # The negotiator answers at once or, in the midst of a cycle, not for minutes.


def send(collectors: Collectors) -> str:
    """Asks every negotiator, and returns why one has refused, or "".

    A negotiator puts the cycle off until NEGOTIATOR_CYCLE_DELAY has passed since its last one.
    """
    refusals, _ = _ask_negotiators(collectors, _send_to)
    return next(filter(None, refusals.values()), "")


def _send_to(address: str) -> str:
    try:
        htcondor2.send_command(knobs.location(address), _RESCHEDULE)
    except htcondor2.HTCondorException as error:
        # The error is the same for a negotiator that is dead.
        return str(error) if _refuses(address) else ""
    return ""


def is_refused(collectors: Collectors) -> bool:
    """Says whether some negotiator answers, and would refuse the request. This starts no cycle."""
    answers, _ = _ask_negotiators(collectors, _refuses)
    return any(answers.values())


def _refuses(address: str) -> bool:
    if any(granted_to(address, right) for right in _RIGHTS):
        return False
    return bool(granted_to(address, "READ"))  # A dead negotiator grants nothing at all.


def _ask_negotiators(collectors: Collectors, ask: Callable[[str], T]) -> Answers[T]:
    negotiators = collectors.daemons(AdType.Negotiator).items()
    return ask_each({name: partial(ask, ad.string("myaddress")) for name, ad in negotiators}, _WAIT)
