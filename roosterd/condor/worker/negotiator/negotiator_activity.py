"""Reads what the negotiator has lately done: its cycles, and its matches with offline ads."""

import time
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from functools import lru_cache, partial

import htcondor2
from classad2 import ClassAd
from htcondor2 import AdType

from roosterd.condor.worker.ad_checks import label, read
from roosterd.condor.worker.collector.collectors import Collectors
from roosterd.condor.worker.forks import ask_each
from roosterd.core.classads.ad import Ad, evaluate
from roosterd.core.planner.snapshot import NegotiatorActivity, NegotiatorConfig, OfflineMatch

_CYCLE = ("LastNegotiationCycleTime0", "LastNegotiationCycleDuration0")
_FRESH_FOR = 3  # What the negotiator said lapses after so many periods, even if no cycle follows.
_MAX_RECORDS = 100  # One slot is matched so often in a cycle only under a consumption policy.
_WAIT = 2.0  # The negotiator answers at once or, in the midst of a cycle, not for minutes.


def last_cycle(collectors: Collectors) -> float:
    """Returns when the last finished cycle began, or 0.

    The negotiator's own ad can be five minutes old, but it sends its accounts after each cycle.
    """
    accounts = collectors.ads(AdType.Accounting, ["LastUpdate"], "IsAccountingGroup =?= true")
    times = [ad.number("lastupdate") for ad in accounts]
    times += (ad.number(_CYCLE[0].lower()) for ad in collectors.ads(AdType.Negotiator, _CYCLE))
    return max(times) + collectors.lag if any(times) else 0.0


def read_activity(
    collectors: Collectors, config: NegotiatorConfig, schedds: Mapping[str, str]
) -> NegotiatorActivity:
    """`schedds` has the name for each address. The matches of other schedds are left out."""
    # The cycle is read first, so that none of its matches can be missed.
    began, period = last_cycle(collectors), _period(collectors, config)
    since = max(began, time.time() - _FRESH_FOR * period)
    fresh = f"Offline =?= true && MachineLastMatchTime >= {since - collectors.lag:.0f}"
    names = ["Name", "MachineLastMatchTime", "OfflineMatches"]
    matches = [
        OfflineMatch(label(ad, "Name", 1000), at + collectors.lag, schedds[address], *request)
        for ad in collectors.slots(names, fresh)
        if (at := _time_of_match(ad))
        for address, *request in _requests(label(ad, "OfflineMatches", 1 << 16))
        if address in schedds
    ]
    return NegotiatorActivity(began, period, since, matches)


def given_slots(collectors: Collectors, submitters: Collection[str]) -> dict[str, str]:
    """Returns the slots that the negotiator's accounts give to these submitters.

    A slot is there from its match until the first cycle that finds it without a claim.
    """
    negotiators = collectors.daemons(AdType.Negotiator) if submitters else {}
    tasks = {name: partial(_slots_of, at, submitters) for name, at in negotiators.items()}
    answers, _ = ask_each(tasks, _WAIT)
    return {slot: submitter for own in answers.values() for slot, submitter in own.items()}


def _slots_of(location: Ad, submitters: Collection[str]) -> dict[str, str]:
    """Past nine records, the bindings put several in one ad, as Name, Name1 and so on."""
    negotiator = htcondor2.Negotiator(location.classad)
    return {
        str(record[key]).partition("@<")[0]: submitter
        for submitter in submitters
        for record in negotiator.getResourceUsage(submitter)
        for key in record
        if key.startswith("Name")
    }


def _period(collectors: Collectors, config: NegotiatorConfig) -> float:
    ads = collectors.ads(AdType.Negotiator, _CYCLE)
    pause = config.knobs.get("NEGOTIATOR_CYCLE_DELAY", 20)
    interval = config.knobs.get("NEGOTIATOR_INTERVAL", 60)
    return max((max(interval, ad.number(_CYCLE[1].lower()) + pause) for ad in ads), default=0.0)


def _time_of_match(ad: ClassAd) -> int:
    text = label(ad, "MachineLastMatchTime")
    return int(text) if text.isdecimal() else 0


@lru_cache(maxsize=1024)
def _requests(text: str) -> tuple[tuple[str, int, int], ...]:
    """Returns each record of an OfflineMatches: a schedd's address, an autocluster and a count."""
    with suppress(Exception):  # Any node may write this attribute, and in any form.
        return tuple(_records(read(ClassAd(f"[ OfflineMatches = {text} ]"))))
    return ()


def _records(ad: Ad) -> Iterator[tuple[str, int, int]]:
    for index in range(
        min(int(ad.replace({"n": "size(OfflineMatches)"}).number("n")), _MAX_RECORDS)
    ):
        address, autocluster, count = (
            evaluate(f"OfflineMatches[{index}].{name}", ad)
            for name in ("Scheduler", "AutoclusterID", "RequestCount")
        )
        if isinstance(address, str) and isinstance(autocluster, int) and isinstance(count, int):
            yield address, autocluster, count
