"""Checks the pool's preemption policy for mistakes that HTCondor accepts in silence."""

from collections.abc import Iterator
from typing import NamedTuple

from roosterd.condor.diagnostics import DaemonConfig, PoolPolicy, SlotPolicy
from roosterd.core.classads.ad import Ad, is_expression
from roosterd.doctor.finding import Finding, Level
from roosterd.doctor.policy_text import (
    hours_as_minutes,
    meant_by,
    names_in,
    spelled_out,
    undefined_macros,
)
from roosterd.errors import nearest

IN_SECONDS = ("MAXJOBRETIREMENTTIME", "MachineMaxVacateTime", "CLAIM_WORKLIFE")
EXPRESSIONS = {
    "NEGOTIATOR": (
        "PREEMPTION_REQUIREMENTS",
        "PREEMPTION_RANK",
        "NEGOTIATOR_PRE_JOB_RANK",
        "NEGOTIATOR_POST_JOB_RANK",
    ),
    "STARTD": (
        "START",
        "RANK",
        "PREEMPT",
        "KILL",
        "SUSPEND",
        "CONTINUE",
        "WANT_SUSPEND",
        "WANT_VACATE",
        "WANT_HOLD",
        "HIBERNATE",
        "UNHIBERNATE",
        *IN_SECONDS,
    ),
}
# These macros were once in the default configuration, and are now in POLICY_EXPR_FRAGMENTS.
FRAGMENTS = frozenset(
    """ACTIVATIONTIMER LASTCKPT KEYBOARDBUSY CONSOLEBUSY KEYBOARDNOTBUSY JUSTCPU MACHINEBUSY
    NONCONDORLOADAVG CPUIDLE CPUBUSY""".split()
)

_ATTRIBUTE_LISTS = ("STARTD_ATTRS", "STARTD_JOB_ATTRS", "SUBMIT_ATTRS", "STARTD_SLOT_ATTRS")
# A knob whose name is nearly one of these is a likely slip.
_KNOBS = (
    *EXPRESSIONS["NEGOTIATOR"],
    *(name.upper() for name in EXPRESSIONS["STARTD"]),
    "NEGOTIATOR_CONSIDER_PREEMPTION",
    "NEGOTIATOR_CONSIDER_EARLY_PREEMPTION",
    "ALLOW_PSLOT_PREEMPTION",
    "GROUP_NAMES",
    "GROUP_ACCEPT_SURPLUS",
    "HIBERNATE_CHECK_INTERVAL",
)
_NEARLY_THE_SAME = 0.93


class _PolicyFault(NamedTuple):
    """A finding without the name of its check."""

    level: Level
    message: str
    fix: str


def examine(policy: PoolPolicy) -> list[Finding]:
    """Makes each check in CHECKS. One that finds nothing says that all is well."""
    findings = []
    if policy.unread:
        message = f"Not checked, because unreadable: {'; '.join(dict.fromkeys(policy.unread))}."
        fix = "Check that these daemons run, and that you have READ rights on them."
        findings.append(Finding("policy_readable", Level.WARNING, message, fix))
    if not policy.negotiator:
        return findings
    for name, (check, all_is_well) in CHECKS.items():
        faults = dict.fromkeys(check(policy))  # Daemons that share a file give the same fault.
        findings += [Finding(name, fault.level, fault.message, fault.fix) for fault in faults]
        if not faults:
            findings.append(Finding(name, Level.OK, all_is_well))
    return findings


def _macros(policy: PoolPolicy) -> Iterator[_PolicyFault]:
    """Finds macros that nothing defines, which HTCondor expands to nothing."""
    for config, name in _expressions(policy):
        text = config.value(name)
        for macro in undefined_macros(config, name):
            cause = f"{_place(config, name)} uses $({macro}), which is not defined."
            if macro.upper() in FRAGMENTS:
                fix = "Add `use FEATURE : POLICY_EXPR_FRAGMENTS` above it."
            else:
                fix = f"Define {macro}, or take it out."
            if text and not is_expression(text):
                effect = f"The {config.daemon.lower()} exits on what is left: {text}"
                yield _PolicyFault(Level.ERROR, f"{cause} {effect}", fix)
            else:
                yield _PolicyFault(Level.WARNING, f"{cause} It expands to nothing.", fix)


def _syntax(policy: PoolPolicy) -> Iterator[_PolicyFault]:
    """Finds expressions that cannot be parsed, unless an undefined macro is to blame."""
    for config, name in _expressions(policy):
        text = config.value(name)
        if text and not is_expression(text) and not undefined_macros(config, name):
            message = f"{_place(config, name)} is no ClassAd expression: {text}"
            yield _PolicyFault(Level.ERROR, message, "Check its brackets, quotes and operators.")


def _spelling(policy: PoolPolicy) -> Iterator[_PolicyFault]:
    """Finds attributes and knobs whose names are nearly those of real ones."""
    for config, name in _expressions(policy):
        listed = " ".join(map(config.value, _ATTRIBUTE_LISTS)).lower().replace(",", " ").split()
        for word in names_in(config.value(name)):
            if meant := meant_by(word, {*policy.attributes, *listed}):
                message = f"{_place(config, name)} reads {word}, which is undefined in every ad."
                fix = f"Write {meant}, unless your jobs set {word}."
                yield _PolicyFault(Level.WARNING, message, fix)
    for config in policy.configs:
        for name, knob in config.knobs.items():
            if not knob.source:  # The knob is one of HTCondor's defaults.
                continue
            if meant := _misspelt_knob(config, name):
                message = f"{name} ({knob.source}) is no knob of HTCondor, and nothing uses it."
                yield _PolicyFault(Level.WARNING, message, f"Write {meant}.")


def _misspelt_knob(config: DaemonConfig, name: str) -> str | None:
    """Returns the knob that this name misspells, unless the site uses the name as a macro."""
    meant = nearest(name.rpartition(".")[2], _KNOBS, _NEARLY_THE_SAME)
    if not meant or meant in name:
        return None
    is_used = any(name in knob.raw.upper() for knob in config.knobs.values())
    return None if is_used else meant


def _hours(policy: PoolPolicy) -> Iterator[_PolicyFault]:
    """Finds hours that are multiplied by 60, and then taken as seconds."""
    for config, name in _expressions(policy):
        everywhere = config.daemon == "NEGOTIATOR"
        ads = [slot.ad for slot in policy.slots if everywhere or slot.machine == config.owner]
        for ad in ads or [Ad({})]:
            text = spelled_out(config, name, ad)
            if product := hours_as_minutes(text, in_seconds=name in IN_SECONDS):
                yield _hours_fault(_place(config, name), product)
                break
    # A machine whose configuration was not read still shows some of its policy in its ad.
    asked = {config.owner for config in policy.configs}
    for slot in policy.slots:
        if slot.machine in asked:
            continue
        for name in ("START", "RANK", "MAXJOBRETIREMENTTIME", "MachineMaxVacateTime"):
            text = slot.ad.attrs.get(name.lower(), "")
            if product := hours_as_minutes(text, in_seconds=name in IN_SECONDS):
                yield _hours_fault(f"{name} on {slot.machine}", product)


def _hours_fault(place: str, product: str) -> _PolicyFault:
    message = f"{place} takes {product} as seconds, so each hour lasts a minute."
    return _PolicyFault(Level.WARNING, message, "Multiply hours by 3600, or by $(HOUR).")


def _vacate_time(policy: PoolPolicy) -> Iterator[_PolicyFault]:
    """Finds retirement times that are shorter than they read.

    Early preemption, and a startd's own PREEMPT, take MachineMaxVacateTime off the retirement time.
    """
    evicting = {
        config.owner
        for config in policy.configs
        if config.value("PREEMPT").lower() not in ("", "false")
    }
    for slot in policy.slots:
        retirement = slot.retirement_time
        vacate = slot.vacate_time
        is_early = _is_early(policy) and not (policy.preemption.pslot and slot.rolls_up)
        is_shortened = (is_early or slot.machine in evicting) and retirement > 0 and vacate > 0
        as_written = slot.ad.attrs.get("maxjobretirementtime", "").lower()
        if is_shortened and "machinemaxvacatetime" not in as_written:
            yield _PolicyFault(
                Level.WARNING,
                f"On {slot.machine}, MAXJOBRETIREMENTTIME promises {retirement:.0f} s, but a job "
                f"is told to stop after {max(0, retirement - vacate):.0f} s: MachineMaxVacateTime "
                f"({vacate:.0f} s) is taken off it.",
                "Write `MAXJOBRETIREMENTTIME = <the run time> + MachineMaxVacateTime`.",
            )


def _early_preemption(policy: PoolPolicy) -> Iterator[_PolicyFault]:
    """Finds partitionable slots on which ALLOW_PSLOT_PREEMPTION defeats early preemption."""
    retiring = [
        slot for slot in policy.slots if slot.ad.attrs.get("maxjobretirementtime", "0") != "0"
    ]
    defeated = [slot for slot in retiring if slot.rolls_up]
    if _is_early(policy) and policy.preemption.pslot and defeated:
        yield _PolicyFault(
            Level.WARNING,
            "ALLOW_PSLOT_PREEMPTION makes the negotiator ignore "
            "NEGOTIATOR_CONSIDER_EARLY_PREEMPTION on partitionable slots, as on "
            f"{_a_few_machines(defeated)}. A user whose jobs end within the retirement time is "
            "never preempted there.",
            "Turn one of the two off.",
        )


def _rank(policy: PoolPolicy) -> Iterator[_PolicyFault]:
    """Finds slots whose RANK preempts, though the site has restricted preemption."""
    knob = policy.negotiator.get("PREEMPTION_REQUIREMENTS") if policy.negotiator else None
    if knob is None or not knob.source:  # The site has not set it.
        return
    restricts = knob.value.lower() not in ("", "true")
    ranking = [slot for slot in policy.slots if slot.ranks_jobs]
    if policy.preemption.consider and restricts and ranking:
        yield _PolicyFault(
            Level.WARNING,
            "PREEMPTION_REQUIREMENTS is set, but does not govern RANK: on "
            f"{_a_few_machines(ranking)}, a job that RANK prefers preempts whatever it says.",
            "Protect running jobs with MAXJOBRETIREMENTTIME, or move the preference from RANK to "
            "NEGOTIATOR_PRE_JOB_RANK, which evicts nothing.",
        )


def _is_early(policy: PoolPolicy) -> bool:
    return policy.preemption.consider and policy.preemption.early


def _expressions(policy: PoolPolicy) -> Iterator[tuple[DaemonConfig, str]]:
    """Yields each policy expression, and only once if several daemons share it."""
    seen = set()
    for config in policy.configs:
        for name in EXPRESSIONS[config.daemon]:
            knob = config.get(name)
            if knob and (name, knob.raw, knob.value) not in seen:
                seen.add((name, knob.raw, knob.value))
                yield config, name


def _place(config: DaemonConfig, name: str) -> str:
    """Names a knob, its daemon and the line that sets it."""
    knob = config.get(name)
    source = knob.source if knob else ""
    return f"{name} on {config.owner} ({source or 'the default'})"


def _a_few_machines(slots: list[SlotPolicy]) -> str:
    return ", ".join(sorted({slot.machine for slot in slots})[:3])


# Each check's name has its function, and what to say if that finds nothing.
CHECKS = {
    "policy_macros": (_macros, "Every macro in the policy is defined."),
    "policy_syntax": (_syntax, "Every expression of the policy can be parsed."),
    "policy_spelling": (_spelling, "No attribute or knob of the policy looks misspelt."),
    "policy_hours": (_hours, "No number of hours is multiplied by 60 and taken as seconds."),
    "policy_vacate_time": (_vacate_time, "No vacate time shortens a guaranteed run time."),
    "policy_early_preemption": (_early_preemption, "Nothing defeats early preemption."),
    "policy_rank": (_rank, "No RANK gets past a PREEMPTION_REQUIREMENTS that you set."),
}
