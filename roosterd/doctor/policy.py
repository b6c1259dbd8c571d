"""Checks the pool's preemption policy for mistakes that HTCondor accepts in silence."""

from collections.abc import Iterator

from roosterd.condor.diagnostics import DaemonConfig, PoolPolicy, SlotPolicy
from roosterd.core.classads.ad import Ad, is_expression
from roosterd.doctor.attribute_names import meant_by
from roosterd.doctor.finding import Finding, Level
from roosterd.doctor.policy_text import hours_as_minutes, names_in, spelled_out, undefined_macros
from roosterd.errors import nearest

IN_SECONDS = ("MAXJOBRETIREMENTTIME", "MachineMaxVacateTime", "CLAIM_WORKLIFE")
EXPRESSIONS = {
    "NEGOTIATOR": (
        *("PREEMPTION_REQUIREMENTS", "PREEMPTION_RANK"),
        *("NEGOTIATOR_PRE_JOB_RANK", "NEGOTIATOR_POST_JOB_RANK"),
    ),
    "STARTD": (
        *("START", "RANK", "PREEMPT", "KILL", "SUSPEND", "CONTINUE", "WANT_SUSPEND"),
        *("WANT_VACATE", "WANT_HOLD", "HIBERNATE", "UNHIBERNATE", *IN_SECONDS),
    ),
}
# These macros were once in the default configuration, and are now in POLICY_EXPR_FRAGMENTS.
FRAGMENTS = frozenset(
    """ACTIVATIONTIMER LASTCKPT KEYBOARDBUSY CONSOLEBUSY KEYBOARDNOTBUSY JUSTCPU MACHINEBUSY
    NONCONDORLOADAVG CPUIDLE CPUBUSY""".split()
)

_ATTRIBUTE_LISTS = ("STARTD_ATTRS", "STARTD_JOB_ATTRS", "SUBMIT_ATTRS", "STARTD_SLOT_ATTRS")
_KNOBS = (
    *(name.upper() for names in EXPRESSIONS.values() for name in names),
    *("NEGOTIATOR_CONSIDER_PREEMPTION", "NEGOTIATOR_CONSIDER_EARLY_PREEMPTION"),
    *("ALLOW_PSLOT_PREEMPTION", "GROUP_NAMES", "GROUP_ACCEPT_SURPLUS", "HIBERNATE_CHECK_INTERVAL"),
)

Problem = tuple[Level, str, str]  # The two strings are the message and the fix.


def examine(policy: PoolPolicy) -> list[Finding]:
    findings = []
    if policy.unread:
        message = f"Not checked, because unreadable: {'; '.join(dict.fromkeys(policy.unread))}."
        fix = "Check that these daemons run, and that you have READ rights on them."
        findings.append(Finding("policy_readable", Level.WARNING, message, fix))
    if not policy.negotiator:
        return findings
    for name, (check, all_is_well) in CHECKS.items():
        problems = dict.fromkeys(check(policy)) or [(Level.OK, all_is_well, "")]
        findings += [Finding(name, *problem) for problem in problems]
    return findings


def _macros(policy: PoolPolicy) -> Iterator[Problem]:
    for config, name in _expressions(policy):
        for macro in undefined_macros(config, name):
            fatal = bool(config.value(name)) and not is_expression(config.value(name))
            effect = f"The {config.daemon.lower()} exits on what is left: {config.value(name)}"
            message = f"{_place(config, name)} uses $({macro}), which is not defined. "
            template = "Add `use FEATURE : POLICY_EXPR_FRAGMENTS` above it."
            yield (
                Level.ERROR if fatal else Level.WARNING,
                message + (effect if fatal else "It expands to nothing."),
                template if macro.upper() in FRAGMENTS else f"Define {macro}, or take it out.",
            )


def _syntax(policy: PoolPolicy) -> Iterator[Problem]:
    for config, name in _expressions(policy):
        text = config.value(name)
        if text and not is_expression(text) and not undefined_macros(config, name):
            message = f"{_place(config, name)} is no ClassAd expression: {text}"
            yield Level.ERROR, message, "Check its brackets, quotes and operators."


def _spelling(policy: PoolPolicy) -> Iterator[Problem]:
    for config, name in _expressions(policy):
        listed = " ".join(map(config.value, _ATTRIBUTE_LISTS)).lower().replace(",", " ").split()
        for word in names_in(config.value(name)):
            if meant := meant_by(word, {*policy.attributes, *listed}):
                message = f"{_place(config, name)} reads {word}, which is undefined in every ad."
                yield Level.WARNING, message, f"Write {meant}, unless your jobs set {word}."
    for config in policy.configs:
        for name, knob in config.knobs.items():
            if meant := knob.source and _misspelt_knob(config, name):
                message = f"{name} ({knob.source}) is no knob of HTCondor, and nothing uses it."
                yield Level.WARNING, message, f"Write {meant}."


def _misspelt_knob(config: DaemonConfig, name: str) -> str | None:
    meant = nearest(name.rpartition(".")[2], _KNOBS, 0.93)
    if not meant or meant in name:
        return None
    return None if any(name in knob.raw.upper() for knob in config.knobs.values()) else meant


def _hours(policy: PoolPolicy) -> Iterator[Problem]:
    for config, name in _expressions(policy):
        everywhere = config.daemon == "NEGOTIATOR"
        ads = [slot.ad for slot in policy.slots if everywhere or slot.machine == config.owner]
        for ad in ads or [Ad({})]:
            if product := hours_as_minutes(spelled_out(config, name, ad), name in IN_SECONDS):
                yield _minutes(_place(config, name), product)
                break
    asked = {config.owner for config in policy.configs}
    for slot in (slot for slot in policy.slots if slot.machine not in asked):
        for name in ("START", "RANK", "MAXJOBRETIREMENTTIME", "MachineMaxVacateTime"):
            if product := hours_as_minutes(slot.ad.attrs.get(name.lower(), ""), name in IN_SECONDS):
                yield _minutes(f"{name} on {slot.machine}", product)


def _minutes(place: str, product: str) -> Problem:
    message = f"{place} takes {product} as seconds, so each hour lasts a minute."
    return Level.WARNING, message, "Multiply hours by 3600, or by $(HOUR)."


def _vacate_time(policy: PoolPolicy) -> Iterator[Problem]:
    evicting = {c.owner for c in policy.configs if c.value("PREEMPT").lower() not in ("", "false")}
    for ad, machine, retirement, vacate, rolls_up, _ in policy.slots:
        early = _is_early(policy) and not (policy.preemption.pslot and rolls_up)
        allowed_for = "machinemaxvacatetime" in ad.attrs.get("maxjobretirementtime", "").lower()
        if (early or machine in evicting) and retirement > 0 and vacate > 0 and not allowed_for:
            yield (
                Level.WARNING,
                f"On {machine}, MAXJOBRETIREMENTTIME promises {retirement:.0f} s, but a job is "
                f"told to stop after {max(0, retirement - vacate):.0f} s: MachineMaxVacateTime "
                f"({vacate:.0f} s) is taken off it.",
                "Write `MAXJOBRETIREMENTTIME = <the run time> + MachineMaxVacateTime`.",
            )


def _early_preemption(policy: PoolPolicy) -> Iterator[Problem]:
    retiring = [s for s in policy.slots if s.ad.attrs.get("maxjobretirementtime", "0") != "0"]
    defeated = [slot for slot in retiring if slot.rolls_up]
    if _is_early(policy) and policy.preemption.pslot and defeated:
        yield (
            Level.WARNING,
            "ALLOW_PSLOT_PREEMPTION makes the negotiator ignore "
            f"NEGOTIATOR_CONSIDER_EARLY_PREEMPTION on partitionable slots, as on {_some(defeated)}."
            " A user whose jobs end within the retirement time is never preempted there.",
            "Turn one of the two off.",
        )


def _rank(policy: PoolPolicy) -> Iterator[Problem]:
    knob = policy.negotiator.get("PREEMPTION_REQUIREMENTS") if policy.negotiator else None
    restricts = knob and knob.source and knob.value.lower() not in ("", "true")
    ranking = [slot for slot in policy.slots if slot.ranks_jobs]
    if policy.preemption.consider and restricts and ranking:
        yield (
            Level.WARNING,
            f"PREEMPTION_REQUIREMENTS is set, but does not govern RANK: on {_some(ranking)}, a job "
            "that RANK prefers preempts whatever it says.",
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
    knob = config.get(name)
    return f"{name} on {config.owner} ({(knob and knob.source) or 'the default'})"


def _some(slots: list[SlotPolicy]) -> str:
    return ", ".join(sorted({slot.machine for slot in slots})[:3])


CHECKS = {
    "policy_macros": (_macros, "Every macro in the policy is defined."),
    "policy_syntax": (_syntax, "Every expression of the policy can be parsed."),
    "policy_spelling": (_spelling, "No attribute or knob of the policy looks misspelt."),
    "policy_hours": (_hours, "No number of hours is multiplied by 60 and taken as seconds."),
    "policy_vacate_time": (_vacate_time, "No vacate time shortens a guaranteed run time."),
    "policy_early_preemption": (_early_preemption, "Nothing defeats early preemption."),
    "policy_rank": (_rank, "No RANK gets past a PREEMPTION_REQUIREMENTS that you set."),
}
