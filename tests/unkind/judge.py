"""Judges a run by the jobs' event log and the nodes' power, and asks no rooster."""

import math
from itertools import pairwise
from typing import NamedTuple

BOUND = 120.0  # No job may wait longer than this beside one healthy sleeper.


class Spell(NamedTuple):
    """A node had this fault between these times."""

    node: str
    kind: str
    start: float
    end: float = math.inf


class Verdict(NamedTuple):
    waits: list[float]  # A job that never started has waited until the end of the run.
    never_started: int
    longest_beside_a_sleeper: float
    killed: list[str]
    boots: int


def judge(events, power_logs, spells, ended):
    """`power_logs` has each node's changes of power, as pairs of a time and True for on."""
    submitted = {event.job: event.time for event in events if event.kind == "submit"}
    started = {event.job: event.time for event in reversed(events) if event.kind == "start"}
    spans = [(at, started.get(job, ended)) for job, at in submitted.items()]
    sleeps = [
        sleep for node, log in power_logs.items() for sleep in _healthy_sleeps(node, log, spells)
    ]
    overlaps = (
        min(end, woke) - max(start, slept) for start, end in spans for slept, woke in sleeps
    )
    began = min(submitted.values())
    boots = sum(is_on and at >= began for log in power_logs.values() for at, is_on in log)
    return Verdict(
        [end - start for start, end in spans],
        len(submitted.keys() - started.keys()),
        max([0.0, *overlaps]),
        _killed(events, power_logs, spells),
        boots,
    )


def _healthy_sleeps(node, log, spells):
    """Yields the spans in which the node was off, and would have run a job if woken."""
    own = sorted((spell.start, spell.end) for spell in spells if spell.node == node)
    for (start, is_on), (end, _) in pairwise([*log, (math.inf, True)]):
        if is_on:
            continue
        for ill_from, ill_until in own:
            if ill_from < end and ill_until > start:
                yield start, ill_from
                start = ill_until
        yield start, end


def _killed(events, power_logs, spells):
    """A job is killed if it is evicted or its node goes off, unless a crash or a drain did that."""
    killed = []
    for start in (event for event in events if event.kind == "start"):
        later = (e for e in events if e.job == start.job and e.time > start.time)
        end = next(later, None)
        if end and end.kind == "finish":
            continue
        offs = (at for at, is_on in power_logs[start.machine] if not is_on and at > start.time)
        ended = min(next(offs, math.inf), end.time if end else math.inf)
        causes = (s for s in spells if s.node == start.machine and s.kind in ("crash", "drain"))
        if ended < math.inf and not any(start.time - 1 <= s.start <= ended for s in causes):
            killed.append(start.job)
    return killed
