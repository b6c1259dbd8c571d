"""Reads what the negotiator has lately done: its cycles, and its matches with offline ads."""

import time
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from functools import lru_cache, partial
from typing import NamedTuple

import htcondor2
from classad2 import ClassAd
from htcondor2 import AdType

from roosterd.condor.worker.ad_checks import label, read
from roosterd.condor.worker.collector.collectors import Collectors
from roosterd.condor.worker.forks import ask_each
from roosterd.core.classads.ad import Ad, evaluate
from roosterd.core.planner.snapshot import NegotiatorActivity, NegotiatorConfig, OfflineMatch

_CYCLE = ("LastNegotiationCycleTime0", "LastNegotiationCycleDuration0")
_DEFAULT_CYCLE_DELAY = 20  # This and the next are HTCondor's defaults.
_DEFAULT_INTERVAL = 60
_MAX_NAME_LENGTH = 1000
_MAX_MATCHES_LENGTH = 1 << 16
_FRESH_FOR = 3  # What the negotiator said lapses after so many periods, even if no cycle follows.
_MAX_RECORDS = 100  # One slot is matched so often in a cycle only under a consumption policy.
_WAIT = 2.0  # The negotiator answers at once or, in the midst of a cycle, not for minutes.


class _MatchRecord(NamedTuple):
    """One entry of the list OfflineMatches, which the negotiator merges into an offline ad."""

    schedd_address: str
    autocluster: int
    request_count: int


def last_cycle(collectors: Collectors) -> float:
    """Returns when the last finished cycle began, or 0.

    The negotiator's own ad can be five minutes old, but it sends its accounts after each cycle.
    """
    accounts = collectors.ads(AdType.Accounting, ["LastUpdate"], "IsAccountingGroup =?= true")
    times = [ad.number("lastupdate") for ad in accounts]
    negotiators = collectors.ads(AdType.Negotiator, _CYCLE)
    times += (ad.number("lastnegotiationcycletime0") for ad in negotiators)
    return max(times) + collectors.lag if any(times) else 0.0


def read_activity(
    collectors: Collectors, config: NegotiatorConfig, schedds: Mapping[str, str]
) -> NegotiatorActivity:
    """Reads the negotiator's last cycle, and its fresh matches with offline ads.

    `schedds` has the name for each address. The matches of other schedds are left out.
    """
    # The cycle is read first, so that none of its matches can be missed.
    began = last_cycle(collectors)
    duration = _duration(collectors)
    period = 0.0 if duration is None else _period(duration, config)
    # The negotiator never takes a match out of an offline ad, so only its time shows it as old.
    since = max(began, time.time() - _FRESH_FOR * period)
    fresh = f"Offline =?= true && MachineLastMatchTime >= {since - collectors.lag:.0f}"
    matches: list[OfflineMatch] = []
    for ad in collectors.slots(["Name", "MachineLastMatchTime", "OfflineMatches"], fresh):
        matches += _matches_in(ad, schedds, collectors.lag)
    return NegotiatorActivity(
        last_cycle=began,
        period=period,
        duration=duration or 0.0,
        rest=_rest(config),
        fresh_since=since,
        matches=matches,
    )


def _matches_in(ad: ClassAd, schedds: Mapping[str, str], lag: int) -> Iterator[OfflineMatch]:
    at = _time_of_match(ad)
    if not at:
        return
    for record in _parse_matches(label(ad, "OfflineMatches", _MAX_MATCHES_LENGTH)):
        if record.schedd_address in schedds:
            yield OfflineMatch(
                slot=label(ad, "Name", _MAX_NAME_LENGTH),
                at=at + lag,
                schedd=schedds[record.schedd_address],
                autocluster=record.autocluster,
                offered=record.request_count,
            )


def given_slots(collectors: Collectors, submitters: Collection[str]) -> dict[str, str]:
    """Returns the slots that the negotiator's accounts give to these submitters.

    A slot is there from its match until the first cycle that finds it without a claim.
    """
    negotiators = collectors.daemons(AdType.Negotiator) if submitters else {}
    tasks = {
        name: partial(_slots_of, location, submitters) for name, location in negotiators.items()
    }
    answers, _ = ask_each(tasks, _WAIT)
    return {slot: submitter for slots in answers.values() for slot, submitter in slots.items()}


def _slots_of(location: Ad, submitters: Collection[str]) -> dict[str, str]:
    """Asks one negotiator for the slots of these submitters, and returns the submitter of each."""
    negotiator = htcondor2.Negotiator(location.classad)
    given = {}
    for submitter in submitters:
        for record in negotiator.getResourceUsage(submitter):
            # Past nine records, the bindings put several in one ad, as Name, Name1 and so on.
            for key in record:
                if key.startswith("Name"):
                    slot, _, _address = str(record[key]).partition("@<")
                    given[slot] = submitter
    return given


def _duration(collectors: Collectors) -> float | None:
    """Returns the seconds that the last cycle took, or None with no negotiator."""
    ads = collectors.ads(AdType.Negotiator, _CYCLE)
    return max((ad.number("lastnegotiationcycleduration0") for ad in ads), default=None)


def _rest(config: NegotiatorConfig) -> float:
    return config.knobs.get("NEGOTIATOR_CYCLE_DELAY", _DEFAULT_CYCLE_DELAY)


def _period(duration: float, config: NegotiatorConfig) -> float:
    """Returns the seconds from the start of one regular cycle to the next."""
    pause = _rest(config)
    interval = config.knobs.get("NEGOTIATOR_INTERVAL", _DEFAULT_INTERVAL)
    return max(interval, duration + pause)


def _time_of_match(ad: ClassAd) -> int:
    text = label(ad, "MachineLastMatchTime")
    return int(text) if text.isdecimal() else 0


@lru_cache(maxsize=1024)
def _parse_matches(text: str) -> tuple[_MatchRecord, ...]:
    with suppress(Exception):  # Any node may write this attribute, and in any form.
        return tuple(_records(read(ClassAd(f"[ OfflineMatches = {text} ]"))))
    return ()


def _records(ad: Ad) -> Iterator[_MatchRecord]:
    size = int(ad.replace({"n": "size(OfflineMatches)"}).number("n"))
    for index in range(min(size, _MAX_RECORDS)):
        address = evaluate(f"OfflineMatches[{index}].Scheduler", ad)
        autocluster = evaluate(f"OfflineMatches[{index}].AutoclusterID", ad)
        count = evaluate(f"OfflineMatches[{index}].RequestCount", ad)
        if isinstance(address, str) and isinstance(autocluster, int) and isinstance(count, int):
            yield _MatchRecord(address, autocluster, count)
