"""Reads what the replay of preemption needs, with READ rights.

These calls block, and hold the GIL while they do: run them in a worker that can be killed.
"""

import re
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

import htcondor2

from roosterd.condor.worker import collector
from roosterd.core.analysis.preemption import (
    Account,
    Preemption,
    PreemptionConfig,
    PreemptionVerdict,
    replay,
    slot_attributes,
)
from roosterd.core.classads.ad import Ad, evaluate, is_true
from roosterd.errors import PoolError

NEGOTIATOR_KNOBS = (
    "NEGOTIATOR_CONSIDER_PREEMPTION",
    "NEGOTIATOR_CONSIDER_EARLY_PREEMPTION",
    "ALLOW_PSLOT_PREEMPTION",
    "PREEMPTION_REQUIREMENTS",
    "PREEMPTION_RANK",
    "NEGOTIATOR_SLOT_CONSTRAINT",
    "GROUP_NAMES",
    "DEFAULT_PRIO_FACTOR",
)
BUSY = "Offline =!= true && (RemoteUser =!= undefined || NumDynamicSlots > 0)"


def explain_preemption(job: Ad) -> Preemption:
    """Whether this idle job will preempt a running one. `job` is the whole job ad."""
    try:
        negotiator = find_negotiator()
        knobs = read_knobs(negotiator, NEGOTIATOR_KNOBS)
        rules = replace(rules_of(knobs), accounts=_accounts(negotiator), idle_jobs=_idle_jobs())
        constraint = f"{BUSY} && ({knobs.get('NEGOTIATOR_SLOT_CONSTRAINT', 'true')})"
        slots = query(htcondor2.AdType.Startd, slot_attributes(job, rules), constraint)
    except (PoolError, htcondor2.HTCondorException) as error:
        return Preemption(PreemptionVerdict.UNREADABLE, error=str(error))
    return replay(job, slots, rules)


def query(kind: Any, names: Iterable[str], constraint: str = "true") -> list[Ad]:
    return [Ad.of(ad) for ad in collector.query(kind, constraint, names)]


def find_negotiator() -> Any:
    ads = collector.query(htcondor2.AdType.Negotiator, "true", ["Name", "MyAddress", "MyType"])
    if len(ads) != 1:
        raise PoolError(f"the collector lists {len(ads)} negotiators, and not one")
    return ads[0]


def read_knobs(daemon: Any, names: Iterable[str]) -> dict[str, str]:
    """The values that the daemon uses, with macros expanded. Empty ones are left out."""
    remote = htcondor2.RemoteParam(daemon)
    # Keys are case-sensitive, and may carry the daemon's prefix, which the daemon itself resolves.
    spelled = {key.upper().rpartition(".")[2]: key for key in remote}
    values = {name: remote[spelled[name]] for name in names if name in spelled}
    return {name: value for name, value in values.items() if value not in ("", "Not defined")}


def rules_of(knobs: Mapping[str, str]) -> PreemptionConfig:
    def value(name: str) -> object:
        return evaluate(knobs[name], Ad({})) if name in knobs else None

    return PreemptionConfig(
        consider=value("NEGOTIATOR_CONSIDER_PREEMPTION") in (None, True),
        early=is_true(value("NEGOTIATOR_CONSIDER_EARLY_PREEMPTION")),
        pslot=is_true(value("ALLOW_PSLOT_PREEMPTION")),
        requirements=knobs.get("PREEMPTION_REQUIREMENTS", ""),
        groups=tuple(re.findall(r"[^\s,]+", knobs.get("GROUP_NAMES", ""))),
        default_factor=Ad({"f": knobs.get("DEFAULT_PRIO_FACTOR", "1000")}).number("f", 1000),
    )


def _accounts(negotiator: Any) -> dict[str, Account]:
    """From the negotiator itself: the collector's copies are minutes old, and lack new users."""
    names = ["Name", "Priority", "WeightedResourcesUsed", "SubmitterLimit", "Ceiling", "Floor"]
    ads = htcondor2.Collector(negotiator["MyAddress"]).query(
        htcondor2.AdType.Accounting, "true", names
    )
    return {
        ad.string("name"): Account(
            priority=ad.number("priority"),
            usage=ad.number("weightedresourcesused"),
            share=ad.number("submitterlimit"),
            ceiling=ad.number("ceiling", -1),
            floor=ad.number("floor"),
        )
        for ad in map(Ad.of, ads)
    }


def _idle_jobs() -> dict[str, int]:
    counts: Counter[str] = Counter()
    for ad in query(htcondor2.AdType.Submitter, ("Name", "IdleJobs"), "IdleJobs > 0"):
        counts[ad.string("name")] += int(ad.number("idlejobs"))
    return dict(counts)
