"""Brings the ledger in line with a census. What roosterd cannot see is unknown, never gone."""

from collections import Counter
from dataclasses import replace

from roosterd.core import arrivals, breaker, macs
from roosterd.core.census import Census, Sighting
from roosterd.core.ledger import Ledger
from roosterd.core.lifecycle import move
from roosterd.core.model import Arrival, Machine
from roosterd.core.names import short_name
from roosterd.core.terms import Cause, EventKind, Mark, SleepMethod, State

# A startd on its way down may send a live ad up to about this long after its offline ad.
LAST_WORDS = 45.0
_BLINK = 15.0
BOOT_BUCKETS = (15, 30, 60, 120, 180, 300, 450, 600, 900, 1800)
WITH_BMC = (SleepMethod.IPMI, SleepMethod.REDFISH)
POWERED_OFF = (State.ASLEEP, State.QUEUED, State.BACKOFF, State.QUARANTINED)


def observe(ledger: Ledger, census: Census) -> None:
    _notice_blindness(ledger, census)
    for name, sighting in census.machines.items():
        if census.at >= ledger.sighted_at.get(name, 0.0):  # a slow census must not undo a glance
            ledger.sighted_at[name] = census.at
            if ledger.sightings.get(name) != sighting or name in ledger.unreported:
                _see(ledger, name, sighting)
    scope = ledger.machines.keys() if census.whole else census.asked
    for name in scope - census.machines.keys():
        if name in ledger.machines and census.at >= ledger.sighted_at.get(name, 0.0):
            ledger.sighted_at[name] = census.at
            ledger.sightings.pop(name, None)
    _notice_absences(ledger, census)
    if census.whole:
        macs.settle_ownership(ledger)
        _count_sleep(ledger, census.at)
        _forget_the_long_gone(ledger)


def begin_doubt(ledger: Ledger) -> None:
    """The collector's view may be partial until every machine has had time to report again."""
    ledger.unreported = {machine.name for machine in ledger.in_state(State.UP)}
    ledger.update_farm(doubt_until=ledger.now + ledger.policy.settle)
    _excuse_wakes(ledger)


def in_doubt(ledger: Ledger) -> bool:
    return bool(ledger.unreported) and ledger.now < ledger.farm.doubt_until


def is_awaited(ledger: Ledger, name: str) -> bool:
    """Whether its having no ad may only mean that the collector has yet to hear from it."""
    return name in ledger.unreported and in_doubt(ledger)


def is_live(ledger: Ledger, name: str) -> bool:
    return name in ledger.sightings and ledger.sightings[name].live


def has_lost_sight(ledger: Ledger, at: float) -> bool:
    """Whether, with a wake under way, the last look at the pool is too long before `at`."""
    return at - ledger.farm.looked_at > max(_BLINK, 5 * ledger.policy.tick)


def _notice_blindness(ledger: Ledger, census: Census) -> None:
    farm = ledger.farm
    if census.at < ledger.looked_at:
        return
    if farm.collector_started and census.collector_started != farm.collector_started:
        begin_doubt(ledger)
    if census.collector_started != farm.collector_started:
        ledger.update_farm(collector_started=census.collector_started)
    if ledger.count(State.WAKING):
        if has_lost_sight(ledger, census.at):
            _excuse_wakes(ledger)
        ledger.update_farm(looked_at=census.at)
    ledger.looked_at = census.at


def _excuse_wakes(ledger: Ledger) -> None:
    for machine in ledger.in_state(State.WAKING):
        if machine.wake:
            ledger.update(machine, wake=replace(machine.wake, unseen=True))


def _see(ledger: Ledger, name: str, sighting: Sighting) -> None:
    machine = ledger.machines.get(name) or _discover(ledger, name, sighting)
    ledger.sightings[name] = sighting
    if not (sighting.live or sighting.offline):
        return
    ledger.unreported.discard(name)
    if sighting.live and machine.state is not State.UP:
        known = machine.startd  # an offline ad may not say when its startd started
        restarted = sighting.startd != known if known else sighting.startd + 1 > machine.slept_at
        if not restarted and not sighting.jobs_running and _may_be_last_words(machine, sighting):
            return
        machine = _come_up(ledger, machine, 0 if restarted else sighting.job_starts)
    machine = ledger.update(
        machine,
        nic=sighting.nic if sighting.nic.mac else machine.nic,
        gate=sighting.gate,
        startd=sighting.startd or machine.startd,
    )
    if machine.state is State.UP:
        machine = _note_jobs(ledger, machine, sighting)
    if sighting.offline and machine.state in (State.UP, State.MISSING):
        fall_asleep(ledger, machine, "powered_down" if machine.stop else "hibernated")
    elif sighting.offline and not machine.slept_at:  # it was missing when its wake was queued
        wake = machine.wake
        if wake and wake.origin is State.MISSING:
            wake = replace(wake, origin=State.ASLEEP)
        ledger.update(machine, slept_at=ledger.now, wake=wake)


def _may_be_last_words(machine: Machine, sighting: Sighting) -> bool:
    return bool(machine.slept_at) and sighting.heard < machine.slept_at + LAST_WORDS


def _discover(ledger: Ledger, name: str, sighting: Sighting) -> Machine:
    """A mark in the collector is believed, so that a lost database frees no dead machine."""
    known = ledger.machines.get(short_name(name))
    if known and not (known.joined or known.slept_at):  # named in a command before it joined
        ledger.remove(known.name)
        return ledger.put(replace(known, name=name))
    machine = Machine(name, State.MISSING, ledger.now)
    if sighting.live:
        machine = replace(machine, state=State.UP, joined=True, idle_since=ledger.now)
    elif sighting.offline:
        slept_at = min(ledger.now, sighting.heard or ledger.now)
        machine = replace(machine, state=State.ASLEEP, slept_at=slept_at)
        if sighting.mark is Mark.QUARANTINED:
            trial = ledger.rules(machine).trial_after
            machine = replace(
                machine,
                state=State.QUARANTINED,
                failures=sighting.marked_failures,
                retry_at=trial and ledger.now + trial,
            )
    ledger.record(EventKind.DISCOVERED, machine, machine.state)
    return ledger.put(machine)


def _come_up(ledger: Ledger, machine: Machine, job_starts: int) -> Machine:
    wake = machine.wake if machine.state is State.WAKING else None
    changes: dict[str, object] = {"misses": 0}
    detail: dict[str, object] = {}
    if wake:
        seconds = ledger.now - wake.started_at
        method = wake.method or machine.method
        detail = {"seconds": round(seconds, 1), "method": method}
        changes |= {"method": method}
        if not (wake.unseen or wake.cycled):  # a slow boot is believed at once, a fast one slowly
            changes["boot_time"] = max(seconds, 0.7 * machine.boot_time + 0.3 * seconds)
            _count_boot(ledger, seconds)
        if wake.cause is Cause.DEMAND and not machine.hold:
            arrival = Arrival(wake.id, ledger.now, wake.jobs, job_starts)
            changes |= {"arrival": arrival, "misses": machine.misses}
        ledger.tallies["wakes", method or "none", "up"] += 1
        breaker.note_success(ledger, machine)
    late = machine.state in (State.BACKOFF, State.QUARANTINED)
    ledger.wants_plan |= wake is None and ledger.count(State.QUEUED) > 0
    return move(
        ledger,
        machine,
        EventKind.UP,
        State.UP,
        "woken" if wake else "late" if late else "by_itself",
        detail,
        wake=None,
        failures=0,
        seen_failing=False,
        diagnosis=None,
        retry_at=0.0,
        hidden_until=0.0,
        slept_at=0.0,
        restore_ad=False,
        joined=True,
        idle_since=ledger.now,
        boots=machine.boots + 1,
        **changes,
    )


def _count_boot(ledger: Ledger, seconds: float) -> None:
    bucket = next((str(bound) for bound in BOOT_BUCKETS if seconds <= bound), "+Inf")
    ledger.tallies["boots", bucket] += 1
    ledger.tallies["boot_seconds",] += seconds


def _note_jobs(ledger: Ledger, machine: Machine, sighting: Sighting) -> Machine:
    running = sighting.jobs_running
    if machine.arrival and (running or sighting.job_starts > machine.arrival.job_starts):
        machine = arrivals.used(ledger, machine)
    if bool(running) != bool(machine.jobs_running):
        idle = EventKind.DRAINED if machine.hold else EventKind.IDLE
        ledger.record(EventKind.BUSY if running else idle, machine, jobs=running)
        machine = ledger.update(machine, idle_since=0.0 if running else ledger.now)
    return ledger.update(machine, jobs_running=running)


def fall_asleep(ledger: Ledger, machine: Machine, reason: str) -> None:
    if machine.arrival:
        machine = arrivals.unused(ledger, machine, left=True)
    ledger.unreported.discard(machine.name)
    hold = machine.hold and replace(machine.hold, then_off=False)  # or a repair would be cut short
    move(
        ledger,
        machine,
        EventKind.ASLEEP,
        State.ASLEEP,
        reason,
        slept_at=ledger.now,
        restore_ad=machine.stop is not None,
        stop=None,
        hold=hold,
        jobs_running=0,
        gate_failure="",
    )


def go_missing(ledger: Ledger, machine: Machine, reason: str) -> None:
    if machine.arrival:
        machine = arrivals.unused(ledger, machine, left=True)
    changes = {"stop": None, "jobs_running": 0, "gate_failure": ""}
    move(ledger, machine, EventKind.MISSING, State.MISSING, reason, None, **changes)


def _notice_absences(ledger: Ledger, census: Census) -> None:
    up = ledger.in_state(State.UP)
    gone = [m for m in up if not is_live(ledger, m.name) and m.name in ledger.sighted_at]
    expected = [m for m in gone if m.stop and m.stop.ordered and not m.jobs_running]
    for machine in expected:
        # A BMC has the last word on whether the machine went.
        has_bmc = ledger.rules(machine).sleep_method in WITH_BMC
        if not has_bmc and not is_awaited(ledger, machine.name):
            fall_asleep(ledger, machine, "powered_down")
    if not census.whole:
        return
    gone = [m for m in gone if m not in expected]
    surprises = [m for m in gone if m.name not in ledger.unreported]
    if len(surprises) >= 3 and 2 * len(surprises) > len(up):
        begin_doubt(ledger)
        ledger.unreported.intersection_update(m.name for m in gone)
    for machine in gone:
        if not is_awaited(ledger, machine.name):
            stale = machine.name in ledger.sightings
            go_missing(ledger, machine, "ad_stale" if stale else "ad_vanished")
    if not in_doubt(ledger) and ledger.farm.doubt_until:
        ledger.unreported.clear()
        ledger.update_farm(doubt_until=0.0)


def _count_sleep(ledger: Ledger, at: float) -> None:
    elapsed, ledger.counted_at = at - ledger.counted_at, at
    if 0 < elapsed < max(600.0, 4 * ledger.policy.negotiation_interval):
        sleepers = Counter(
            (rules.group, rules.watts) for rules in map(ledger.rules, ledger.in_state(*POWERED_OFF))
        )
        for (group, watts), count in sleepers.items():
            ledger.tallies["seconds_asleep", group] += count * elapsed
            ledger.tallies["joules_saved", group] += count * elapsed * watts


def _forget_the_long_gone(ledger: Ledger) -> None:
    if after := ledger.policy.forget_after:
        for machine in ledger.in_state(State.MISSING, State.ASLEEP, State.QUARANTINED):
            silent = machine.name not in ledger.sightings and not machine.hold
            # Not `since` for a sleeper: every trial wake of a scrapped machine renews that.
            if silent and ledger.now - (machine.slept_at or machine.since) > after:
                ledger.record(EventKind.FORGOTTEN, machine, "long_gone")
                ledger.remove(machine.name)
