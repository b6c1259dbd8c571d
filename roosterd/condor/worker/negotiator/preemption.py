"""Reads what the replay of preemption needs, with READ rights."""

from collections import Counter
from dataclasses import replace

import htcondor2
from htcondor2 import AdType

from roosterd.condor.worker import knobs
from roosterd.condor.worker.ad_checks import readable
from roosterd.condor.worker.collector.collectors import Collectors
from roosterd.condor.worker.negotiator import negotiator_reader
from roosterd.core.analysis.preemption import (
    Account,
    Preemption,
    PreemptionConfig,
    PreemptionVerdict,
    analyze_preemption,
    slot_attributes,
)
from roosterd.core.classads.ad import Ad, evaluate, is_true
from roosterd.core.classads.lists import split_list
from roosterd.errors import PoolError

_BUSY = "Offline =!= true && (RemoteUser =!= undefined || NumDynamicSlots > 0)"


def explain_preemption(job: Ad, collectors: Collectors) -> Preemption:
    """Tells whether this idle job will preempt a running one, from what the pool says now."""
    try:
        address = negotiator_reader.only_address(collectors)
        lookup = knobs.remote(address, "NEGOTIATOR")
        config = preemption_config(lookup)
        config = replace(config, accounts=_accounts(address), idle_jobs=_idle_jobs(collectors))
        constraint = f"{_BUSY} && ({lookup('NEGOTIATOR_SLOT_CONSTRAINT') or 'true'})"
        slots = collectors.ads(AdType.Startd, slot_attributes(job, config), constraint)
    except (PoolError, htcondor2.HTCondorException) as error:
        return Preemption(PreemptionVerdict.UNREADABLE, error=str(error))
    return analyze_preemption(job, slots, config)


def preemption_config(lookup: knobs.KnobLookup) -> PreemptionConfig:
    """Reads the negotiator's knobs of preemption, with HTCondor's default for each unset one."""

    def value(name: str) -> object:
        return evaluate(lookup(name) or "undefined", Ad({}))

    return PreemptionConfig(
        consider=value("NEGOTIATOR_CONSIDER_PREEMPTION") in (None, True),
        early=is_true(value("NEGOTIATOR_CONSIDER_EARLY_PREEMPTION")),
        pslot=is_true(value("ALLOW_PSLOT_PREEMPTION")),
        requirements=lookup("PREEMPTION_REQUIREMENTS") or "",
        groups=tuple(split_list(lookup("GROUP_NAMES") or "")),
        default_factor=Ad({"f": lookup("DEFAULT_PRIO_FACTOR") or "1000"}).number("f", 1000),
    )


def _accounts(address: str) -> dict[str, Account]:
    """Returns the negotiator's account of each user and group.

    This asks the negotiator itself, since the collector's copies are minutes old and lack new
    users. It queries for ads, since the bindings' `getPriorities` garbles ten or more records.
    """
    names = (
        "Name Priority WeightedResourcesUsed SubmitterLimit Ceiling Floor EffectiveQuota".split()
    )
    return {
        ad.string("name"): Account(
            priority=ad.number("priority"),
            usage=ad.number("weightedresourcesused"),
            share=ad.number("submitterlimit"),
            ceiling=ad.number("ceiling", -1),
            floor=ad.number("floor"),
            quota=ad.number("effectivequota") if "effectivequota" in ad.attrs else None,
        )
        for ad in readable(htcondor2.Collector(address).query(AdType.Accounting, "true", names))
    }


def _idle_jobs(collectors: Collectors) -> dict[str, int]:
    counts: Counter[str] = Counter()
    for ad in collectors.ads(AdType.Submitter, ["Name", "IdleJobs"], "IdleJobs > 0"):
        counts[ad.string("name")] += int(ad.number("idlejobs"))
    return dict(counts)
