"""Reads the negotiator's ranks, limits and quotas, and its accounts."""

import re
import time
from collections.abc import Callable, Collection, Mapping
from functools import partial
from typing import Any

import htcondor2

from roosterd.condor.worker import collector
from roosterd.condor.worker.ad_checks import readable
from roosterd.condor.worker.forks import Forks
from roosterd.core.classads.ad import Ad, as_number, evaluate, is_expression
from roosterd.core.planner.negotiator_limits import limit_knobs, quota_knobs
from roosterd.core.planner.snapshot import NegotiatorState
from roosterd.errors import PoolError

_RANKS = ("NEGOTIATOR_PRE_JOB_RANK", "NEGOTIATOR_POST_JOB_RANK")
_KEEP = 30.0
_WAIT = 1.0  # it answers at once or, in the midst of a cycle, not for minutes
_MAX_LIMITS = 500


def _knobs(get: Callable[[str], object], limits: Collection[str]) -> dict[str, str]:
    def text(name: str) -> str:
        value = get(name)
        return "" if value in (None, "Not defined") else str(value)

    groups = re.findall(r"[^,\s]+", text("GROUP_NAMES"))
    names = {*_RANKS, "GROUP_NAMES", *(knob for group in groups for knob in quota_knobs(group))}
    names.update(knob for limit in limits for knob in limit_knobs(limit))
    return {name: value for name in names if (value := text(name))}


def _remote_knobs(location: Any, limits: Collection[str]) -> dict[str, str]:
    remote = htcondor2.RemoteParam(location)
    spelling = {name.upper(): name for name in remote}  # its keys are case-sensitive

    def get(name: str) -> object:
        key = spelling.get(f"NEGOTIATOR.{name}") or spelling.get(name)
        return remote.get(key) if key else _local(name) if name in _RANKS else None

    return _knobs(get, limits)


def _local(name: str) -> object:
    return htcondor2.param.get(f"NEGOTIATOR.{name}") or htcondor2.param.get(name)


class NegotiatorReader:
    """Asks the running negotiator. If it does not answer, the local configuration stands in."""

    def __init__(self) -> None:
        self._forks: Forks[dict[str, str]] = Forks()
        self._knobs: dict[str, str] = {}
        self._told: dict[str, str] = {}  # its last answer
        self._limits: frozenset[str] = frozenset()
        self._expires = 0.0

    def read(self, limits: Collection[str], timeout: float) -> NegotiatorState:
        limits = frozenset(sorted(limits)[:_MAX_LIMITS])
        if time.monotonic() > self._expires or not limits <= self._limits:
            self._knobs = self._read_knobs(limits, timeout)
            self._limits, self._expires = limits, time.monotonic() + _KEEP
        pre, post = (self._knobs.get(name, "") for name in _RANKS)
        projection = ["Name", "Priority", "Ceiling"]
        accounts = list(
            readable(collector.query(htcondor2.AdType.Accounting, projection=projection))
        )
        return NegotiatorState(
            knobs=_numbers(self._knobs),
            groups=tuple(re.findall(r"[^,\s]+", self._knobs.get("GROUP_NAMES", ""))),
            priorities={ad.string("name"): ad.number("priority") for ad in accounts},
            ceilings={a.string("name"): n for a in accounts if (n := a.number("ceiling", -1)) > 0},
            pre_job_rank=pre if is_expression(pre) else "",
            post_job_rank=post,
        )

    def _read_knobs(self, limits: Collection[str], timeout: float) -> dict[str, str]:
        projection = ["Name", "MyAddress", "MyType", "CondorVersion"]
        for location in collector.query(htcondor2.AdType.Negotiator, projection=projection)[:1]:
            task = partial(_remote_knobs, location, limits)
            knobs = self._forks.gather({"negotiator": task}, min(timeout, _WAIT))["negotiator"]
            if not isinstance(knobs, PoolError):
                self._told = knobs
                return knobs
        return _knobs(_local, limits) | self._told


def _numbers(knobs: Mapping[str, str]) -> dict[str, float]:
    texts = {name: text for name, text in knobs.items() if name not in (*_RANKS, "GROUP_NAMES")}
    values = {name: as_number(evaluate(text, Ad({}))) for name, text in texts.items()}
    return {name: value for name, value in values.items() if value is not None}
