"""Reads the negotiator's ranks, limits and quotas, and its accounts."""

import time
from collections.abc import Collection, Mapping
from functools import partial

import htcondor2
from htcondor2 import AdType

from roosterd.condor.worker import knobs
from roosterd.condor.worker.collector.collectors import Collectors
from roosterd.condor.worker.forks import NO_ANSWER, Forks, ask_one
from roosterd.core.classads.ad import Ad, as_number, evaluate, is_expression, quote
from roosterd.core.classads.lists import split_list
from roosterd.core.planner.negotiator_limits import limit_knobs, quota_knobs
from roosterd.core.planner.snapshot import NegotiatorConfig
from roosterd.errors import PoolError

_RANKS = ("NEGOTIATOR_PRE_JOB_RANK", "NEGOTIATOR_POST_JOB_RANK")
_CONSTRAINTS = (
    "NEGOTIATOR_SLOT_CONSTRAINT",
    "NEGOTIATOR_SLOT_POOLSIZE_CONSTRAINT",
    "NEGOTIATOR_JOB_CONSTRAINT",
    "NEGOTIATOR_SUBMITTER_CONSTRAINT",
)
_HOLD_CLAUSE = "ROOSTERD_SLOT_PASSES_HOLDS"  # The manager's drop-in adds it to the slot constraint.
_PREEMPTION = ("NEGOTIATOR_CONSIDER_PREEMPTION", "PREEMPTION_REQUIREMENTS")
_TEXTS = frozenset({*_RANKS, *_CONSTRAINTS, *_PREEMPTION, _HOLD_CLAUSE, "GROUP_NAMES"})
_NUMBERS = ("NEGOTIATOR_INTERVAL", "NEGOTIATOR_CYCLE_DELAY", "NEGOTIATOR_USE_SLOT_WEIGHTS")
_KEEP = 30.0  # The knobs are read again after so many seconds.
_PING_TIMEOUT = 2.0
_WAIT = 1.0  # The negotiator answers at once or, in the midst of a cycle, not for minutes.
_MAX_LIMITS = 500


def only_address(collectors: Collectors) -> str:
    """Returns the negotiator's address. Raises PoolError unless the pool has exactly one."""
    ads = list(collectors.daemons(AdType.Negotiator).values())
    if len(ads) != 1:
        raise PoolError(f"the collector lists {len(ads)} negotiators, and not one")
    return ads[0].string("myaddress")


def on_this_host(collectors: Collectors, last_address: str) -> str:
    """Returns the address of the negotiator on this host, or "" if none runs here.

    The negotiator itself is asked, because its ad outlives a crash.
    """
    if last_address and _is_alive(last_address):
        return last_address
    here = f"Machine == {quote(knobs.local('FULL_HOSTNAME'))}"
    ads = collectors.ads(AdType.Negotiator, ["MyAddress"], here)
    return next(filter(_is_alive, (ad.string("myaddress") for ad in ads)), "")


def _is_alive(address: str) -> bool:
    """Pings a negotiator. It answers nothing during a long cycle, but only a dead one hangs up."""
    try:
        ask_one(lambda: bool(htcondor2.ping(address, "READ")), _PING_TIMEOUT)
    except PoolError as error:
        return str(error) == NO_ANSWER
    return True


class NegotiatorReader:
    """Asks the running negotiator. If it does not answer, the local configuration stands in."""

    def __init__(self, collectors: Collectors) -> None:
        self._collectors = collectors
        self._forks: Forks[dict[str, str]] = Forks()
        self._knobs: dict[str, str] = {}
        self._last_answer: dict[str, str] = {}
        self._limits: frozenset[str] = frozenset()
        self._expires = 0.0

    def read(self, limits: Collection[str], timeout: float) -> NegotiatorConfig:
        """Returns the negotiator's settings, with these concurrency limits, and its accounts."""
        limits = frozenset(sorted(limits)[:_MAX_LIMITS])
        if time.monotonic() > self._expires or not limits <= self._limits:
            self._knobs = self._read_knobs(limits, timeout)
            self._limits = limits
            self._expires = time.monotonic() + _KEEP
        # Several negotiators share the pool out by their constraints, so none of those holds.
        has_several = len(self._collectors.daemons(AdType.Negotiator)) > 1

        def constraint(name: str) -> str:
            return "" if has_several else self._expression(name)

        accounts = self._collectors.ads(AdType.Accounting, ["Name", "Priority", "Ceiling"])
        with_ceiling = [ad for ad in accounts if ad.number("ceiling") > 0]
        consider = self._knobs.get("NEGOTIATOR_CONSIDER_PREEMPTION") or "true"
        considers_preemption = evaluate(consider, Ad({})) is not False
        requirements = self._knobs.get("PREEMPTION_REQUIREMENTS") or "false"
        has_requirements = requirements.strip("() ").lower() != "false"
        return NegotiatorConfig(
            knobs=_numbers(self._knobs),
            groups=tuple(split_list(self._knobs.get("GROUP_NAMES", ""))),
            priorities={ad.string("name"): ad.number("priority") for ad in accounts},
            ceilings={ad.string("name"): ad.number("ceiling") for ad in with_ceiling},
            pre_job_rank=self._expression("NEGOTIATOR_PRE_JOB_RANK"),
            post_job_rank=self._knobs.get("NEGOTIATOR_POST_JOB_RANK", ""),
            slot_constraint=self._without_hold_clause(constraint("NEGOTIATOR_SLOT_CONSTRAINT")),
            poolsize_constraint=constraint("NEGOTIATOR_SLOT_POOLSIZE_CONSTRAINT"),
            job_constraint=constraint("NEGOTIATOR_JOB_CONSTRAINT"),
            submitter_constraint=constraint("NEGOTIATOR_SUBMITTER_CONSTRAINT"),
            preempts_by_rank=considers_preemption,
            preempts_by_priority=considers_preemption and has_requirements,
        )

    def _expression(self, name: str) -> str:
        """Returns the knob's text, or "" if that is no ClassAd expression."""
        text = self._knobs.get(name, "")
        return text if is_expression(text) else ""

    def knob(self, name: str) -> str:
        """Returns a rank, a constraint or a knob of preemption, as the negotiator has it."""
        if not self._knobs:
            self._knobs = self._read_knobs((), _WAIT)
        return self._knobs.get(name, "")

    def applies_hold_list(self) -> bool:
        """Says whether the negotiator's slot constraint still has the drop-in's clause."""
        clause = self.knob(_HOLD_CLAUSE)
        return bool(clause) and clause in self.knob("NEGOTIATOR_SLOT_CONSTRAINT")

    def _without_hold_clause(self, constraint: str) -> str:
        """Takes the drop-in's clause about held machines out of a slot constraint.

        Only the collector can evaluate that clause, and the planner knows the holds anyway.
        """
        clause = self._knobs.get(_HOLD_CLAUSE)
        if constraint == clause:
            return ""
        return constraint.replace(clause, "true") if clause else constraint

    def _read_knobs(self, limits: Collection[str], timeout: float) -> dict[str, str]:
        """Returns the negotiator's answer, or else its last one laid over this host's files."""
        if negotiators := list(self._collectors.daemons(AdType.Negotiator).values()):
            task = partial(_remote_knobs, negotiators[0].string("myaddress"), limits)
            answers, _ = self._forks.gather({"negotiator": task}, min(timeout, _WAIT))
            if answers:
                self._last_answer = answers["negotiator"]
                return self._last_answer
        return _needed_knobs(_local, limits) | self._last_answer


def _needed_knobs(lookup: knobs.KnobLookup, limits: Collection[str]) -> dict[str, str]:
    groups = split_list(lookup("GROUP_NAMES") or "")
    names = {*_TEXTS, *_NUMBERS}
    for group in groups:
        names.update(quota_knobs(group))
    for limit in limits:
        names.update(limit_knobs(limit))
    return {name: value for name in names if (value := lookup(name))}


def _remote_knobs(address: str, limits: Collection[str]) -> dict[str, str]:
    """Asks the negotiator. For a rank that it does not list, this host's own stands in."""
    remote = knobs.remote(address, "NEGOTIATOR")
    unlisted_ranks = {name: _local(name) for name in _RANKS if remote(name) is None}
    return unlisted_ranks | _needed_knobs(remote, limits)


def _local(name: str) -> str:
    return knobs.local(f"NEGOTIATOR.{name}") or knobs.local(name)


def _numbers(texts: Mapping[str, str]) -> dict[str, float]:
    """Evaluates the knobs that should be numbers, and leaves out any that is none."""
    names = texts.keys() - _TEXTS
    values = {name: as_number(evaluate(texts[name], Ad({}))) for name in names}
    return {name: value for name, value in values.items() if value is not None}
