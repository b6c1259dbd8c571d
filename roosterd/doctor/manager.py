"""Checks of the central manager: its collectors, its negotiator, and any condor_rooster."""

import re
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from pathlib import Path

from roosterd.condor import tokens
from roosterd.condor.diagnostics import CollectorInfo, Daemons
from roosterd.condor.version import condor_version
from roosterd.core.classads.ad import references
from roosterd.core.enums.machines import OnFailure
from roosterd.core.policy import MachineRules, PlannerSettings
from roosterd.doctor.finding import DROP_IN, Finding, Level, hosts, token_command

REACH_COLLECTOR = (
    "Check that it runs (`condor_status -collector`), that COLLECTOR_HOST names it, and that "
    "roosterd's token is valid and may READ."
)
# A rank that reads one of these attributes, or calls `random`, leaves no two machines equal.
_DIFFERS_BY_MACHINE = frozenset(
    """random lastheardfrom daemonstarttime mycurrenttime enteredcurrentstate enteredcurrentactivity
    machinelastmatchtime lastbenchmark kflops mips keyboardidle consoleidle monitorselfage
    totaltimeunclaimedidle totaltimeclaimedbusy jobstarts""".split()
)


def check_collector(
    host: str,
    answer: CollectorInfo | str,
    rules: Collection[MachineRules],
    keeps_an_ad: bool = True,
    has_two_managers: bool = False,
) -> Iterator[Finding]:
    """Checks roosterd's rights on one collector, and that collector's configuration.

    `answer` is a string if the collector could not be read, and then says why.
    """
    if isinstance(answer, str):
        message = f"The collector {host} cannot be read: {answer.rstrip('.')}."
        yield Finding("collector", Level.ERROR, message, REACH_COLLECTOR)
        return
    yield Finding("collector", Level.OK, f"The collector {host} answers.")
    powers_down = any(rule.sleep_method for rule in rules)
    yield from _check_rights_to_slot_ads(host, answer, powers_down)
    if keeps_an_ad:
        yield _check_right_to_an_ad(host, answer, powers_down, has_two_managers)
    elif has_two_managers:
        message = "With pool.advertise = false, a standby learns no hold, outage or pause."
        yield Finding("rights_own_ad", Level.ERROR, message, "Take that setting out.")
    if answer.knobs is None:
        message = f"{host} does not show its configuration, so its ad log is not checked."
        yield Finding("persistent_ad_log", Level.WARNING, message, "Give roosterd READ rights.")
        return
    yield _check_ad_log(host, answer.knobs)
    if "COLLECTOR_REQUIREMENTS" in answer.knobs:
        message = (
            f"{host} has COLLECTOR_REQUIREMENTS, so it discards the negotiator's matches with "
            "sleepers. roosterd cannot check its plan against those, and wakes bursts more slowly."
        )
        yield Finding("collector_requirements", Level.WARNING, message, "Unset it if you can.")
    if any(rule.on_failure is OnFailure.ABSENT for rule in rules):
        yield _check_absent_requirements(host, answer.knobs)


def _rights_fix(powers_down: bool) -> str:
    command = token_command(tokens.FULL if powers_down else tokens.WAKE)
    return f"{DROP_IN}, run `condor_reconfig`, and give roosterd this token: {command}"


def _check_right_to_an_ad(
    host: str, collector: CollectorInfo, powers_down: bool, has_two_managers: bool
) -> Finding:
    """Checks that roosterd may send its own ad, and that other hosts will believe it."""
    who = collector.identity or "roosterd"
    fix = _rights_fix(powers_down)
    if "DAEMON" not in collector.rights:
        cause = f"{who} lacks DAEMON rights on {host}, so roosterd has no ad there."
    elif not collector.is_believed:
        cause = f"{host} takes roosterd for {who}, and no host believes an ad of that identity."
        fix += f". If no node or user can be {who}, you may instead set ROOSTERD_IDENTITIES"
    else:
        return Finding("rights_own_ad", Level.OK, f"{who} may keep its own ad on {host}.")
    if has_two_managers:
        message = f"{cause} A standby then learns no hold, outage or pause."
        return Finding("rights_own_ad", Level.ERROR, message, f"{fix}.")
    message = f"{cause} On other hosts, `why` and `status` then know no hold and no wake."
    return Finding(
        "rights_own_ad", Level.WARNING, message, f"{fix}. Or set pool.advertise = false."
    )


def _check_rights_to_slot_ads(
    host: str, collector: CollectorInfo, powers_down: bool
) -> Iterator[Finding]:
    """Checks that roosterd may mark slot ads, and may advertise offline ones."""
    who = collector.identity or "roosterd"
    fix = _rights_fix(powers_down)
    may_advertise = "ADVERTISE_STARTD" in collector.rights
    if may_advertise or "NEGOTIATOR" in collector.rights:
        yield Finding("rights_mark", Level.OK, f"{who} may mark on {host}.")
    else:
        message = (
            f"{who} has neither ADVERTISE_STARTD nor NEGOTIATOR rights on {host}, so roosterd "
            "cannot hide a failed or held sleeper from the negotiator."
        )
        yield Finding("rights_mark", Level.ERROR, message, fix)
    if may_advertise:
        yield Finding("rights_advertise", Level.OK, f"{who} may advertise on {host}.")
    else:
        message = (
            f"{who} lacks ADVERTISE_STARTD rights on {host}, so roosterd cannot keep the ad of a "
            "machine that shuts down cleanly."
        )
        level = Level.ERROR if powers_down else Level.WARNING
        yield Finding("rights_advertise", level, message, fix)


def _check_ad_log(host: str, knobs: Mapping[str, str]) -> Finding:
    if path := knobs.get("COLLECTOR_PERSISTENT_AD_LOG") or knobs.get("OFFLINE_LOG"):
        return Finding("persistent_ad_log", Level.OK, f"{host} keeps offline ads in {path}.")
    message = f"{host} has no COLLECTOR_PERSISTENT_AD_LOG, so it keeps no ad of a sleeper."
    return Finding("persistent_ad_log", Level.ERROR, message, f"{DROP_IN}; `condor_reconfig`.")


def _check_absent_requirements(host: str, knobs: Mapping[str, str]) -> Finding:
    if "ABSENT_REQUIREMENTS" in knobs:
        return Finding("absent_requirements", Level.OK, f"{host} hides Absent ads.")
    return Finding(
        "absent_requirements",
        Level.ERROR,
        f'on_failure is "absent", but {host} has no ABSENT_REQUIREMENTS, so Absent hides nothing.',
        f'{DROP_IN}; `condor_reconfig`. Or use on_failure = "start_false".',
    )


def check_schedds(daemons: Daemons, silent: Mapping[str, str]) -> Iterator[Finding]:
    """Reports which schedds answer. `silent` has each other one, with the cause."""
    for name, why in silent.items():
        yield Finding(
            "schedds",
            Level.ERROR,
            f"The schedd {name} cannot be read ({why.rstrip('.')}), so its jobs wake nothing.",
            "Check that it runs (`condor_q -name NAME`), and that its ALLOW_READ admits this host.",
        )
    if answering := daemons.schedds.keys() - silent.keys():
        yield Finding("schedds", Level.OK, f"Schedds that answer: {hosts(answering)}.")
    elif not silent:
        fix = "Start a schedd, and check that its COLLECTOR_HOST names this pool."
        yield Finding("schedds", Level.WARNING, "The collector knows no schedd.", fix)


def check_rooster(advertised: Collection[str]) -> Finding:
    """Looks for a condor_rooster on this host. `advertised` has the hosts whose masters run one."""
    fix = "Take ROOSTER out of DAEMON_LIST there, and run `condor_reconfig`."
    harm = "It wakes machines past roosterd's limits, so keep it only beside a dry run."
    if _runs_here("condor_rooster"):
        message = f"condor_rooster runs on this host. {harm}"
        return Finding("condor_rooster", Level.ERROR, message, fix)
    if advertised:
        message = f"condor_rooster runs on {hosts(advertised)}. {harm}"
        split = " Or split the pool between the two with ROOSTER_UNHIBERNATE."
        return Finding("condor_rooster", Level.WARNING, message, fix + split)
    return Finding("condor_rooster", Level.OK, "No condor_rooster was found running.")


def _runs_here(program: str) -> bool:
    # A process with several ids is in a container, and may well serve another pool.
    pattern = re.compile(rf"\AName:\t{program}$.*^NSpid:\t\d+$", re.DOTALL | re.MULTILINE)
    for file in Path("/proc").glob("[0-9]*/status"):
        with suppress(OSError):  # The process may have ended meanwhile.
            if pattern.match(file.read_text(errors="replace")):
                return True
    return False


def check_rank(daemons: Daemons) -> Finding:
    """Checks that the negotiator ranks sleepers below free slots, and above claimed ones."""
    if not daemons.negotiators:
        message = "The collector knows no negotiator, so a machine that wakes gets no job."
        return Finding("negotiator", Level.WARNING, message, "Start it; see its NegotiatorLog.")
    if daemons.evicts_before_waking:
        return Finding(
            "sleeper_rank",
            Level.WARNING,
            "This pool preempts, and NEGOTIATOR_PRE_JOB_RANK lets a claimed slot outrank a "
            "sleeper, as the drop-ins of releases 1.0.0 and 1.1.0 do. A job is then evicted, and "
            "nothing wakes.",
            _read_the_drop_in_last("NEGOTIATOR_PRE_JOB_RANK"),
        )
    if daemons.ranks_sleepers_last:
        return Finding("sleeper_rank", Level.OK, "The negotiator prefers machines that are up.")
    return Finding(
        "sleeper_rank",
        Level.WARNING,
        "NEGOTIATOR_PRE_JOB_RANK lets a sleeper outrank a machine that is up. A job matched to "
        "that sleeper waits until roosterd has hidden it.",
        _read_the_drop_in_last("NEGOTIATOR_PRE_JOB_RANK"),
    )


def check_hold_list(daemons: Daemons) -> Iterator[Finding]:
    """Checks that the negotiator leaves out the machines that are held."""
    if daemons.applies_hold_list:
        message = "The negotiator leaves out the machines that roosterd lists as held."
        yield Finding("hold_list", Level.OK, message)
    elif daemons.negotiators:
        yield Finding(
            "hold_list",
            Level.WARNING,
            "NEGOTIATOR_SLOT_CONSTRAINT does not read roosterd's list of held machines. A machine "
            "that was held while asleep takes jobs if it boots while roosterd is down.",
            _read_the_drop_in_last("NEGOTIATOR_SLOT_CONSTRAINT"),
        )


def check_right_to_reschedule(daemons: Daemons) -> Iterator[Finding]:
    if daemons.refuses_reschedule:
        message = (
            "roosterd lacks DAEMON rights on the negotiator, so it cannot ask for a cycle. Jobs "
            "then wait up to NEGOTIATOR_INTERVAL beside a woken machine that is ready."
        )
        yield Finding("rights_negotiator", Level.WARNING, message, _rights_fix(powers_down=False))


def _read_the_drop_in_last(knob: str) -> str:
    return (
        f"{DROP_IN}, in place of any older copy. Set your own {knob} in an earlier file, and "
        "without the prefix `NEGOTIATOR.`; `condor_reconfig`."
    )


def check_packing(planning: PlannerSettings) -> Iterator[Finding]:
    """Finds a rank of sleepers that leaves packing nothing to decide."""
    reads = references(planning.rank or "0")
    functions = re.findall(r"(\w+)\s*\(", planning.rank.lower())
    names = {*reads.mine, *reads.unscoped, *functions}
    if names & _DIFFERS_BY_MACHINE and not planning.rank_after_packing:
        yield Finding(
            "rank_packing",
            Level.WARNING,
            f"The rank {planning.rank} differs for every machine, so it alone decides which wake. "
            "That turns packing off: a large machine may be woken for one small job.",
            "For even wear and packing together, set rank_after_packing = true in [rooster].",
        )


def check_versions(daemons: Daemons) -> Iterator[Finding]:
    """Finds the daemons of releases that have known bugs with offline ads."""
    every = (*daemons.schedds.items(), *daemons.negotiators.items())
    stranding = [name for name, text in every if condor_version(text) < (23, 0, 8)]
    crashing = [
        name for name, text in daemons.negotiators.items() if _may_crash(condor_version(text))
    ]
    fix = "Upgrade HTCondor there to 24.0.4, or in the feature series to 24.4, or later."
    if stranding:
        message = "Before 23.0.8, a match with a sleeper can leave a job idle for ever"
        yield Finding("versions", Level.WARNING, f"{message}: {hosts(stranding)}.", fix)
    if crashing:
        message = "Before 24.0.4, a match with a sleeper can crash the negotiator"
        yield Finding("versions", Level.WARNING, f"{message}: {hosts(crashing)}.", fix)
    if daemons.negotiators and not stranding and not crashing:
        yield Finding("versions", Level.OK, "No known bug with offline ads in these versions.")


def _may_crash(version: tuple[int, ...]) -> bool:
    return version < (24, 0, 4) or (24, 1) <= version < (24, 4)
