"""Finds mistakes that show only in how a policy is spelled: in its macros and in its names."""

import math
import re
from collections.abc import Callable, Collection

from roosterd.condor.diagnostics import DaemonConfig
from roosterd.core.classads.ad import Ad, is_literal
from roosterd.errors import nearest

_MAX_DEPTH = 8
_MAX_LENGTH = 20_000

# This fits `$(NAME)`, `$(NAME:default)` and `$INT(NAME)`, and not a job's `$$(NAME)`.
_MACRO = re.compile(r"(?<!\$)\$(?:INT|REAL)?\(([\w.]+)(?::([^()]*))?\)")
_STRING = re.compile(r'"(?:[^"\\]|\\.)*"')
# This fits an attribute's name, with or without its scope, and not a function's.
_NAME = re.compile(r"\b(?:(?:my|target)\.)?([a-z_]\w*)\b(?!\s*\()", re.IGNORECASE)
# This fits a name that counts hours, such as MinRunTimeHours, and not HoursInSeconds.
_HOURS = re.compile(r"hours?(?![a-z]*(?:sec|min))|(?<![a-z])hrs?\b", re.IGNORECASE)
_PRODUCT = re.compile(r"[\w.]+(?:\*[\w.]+)+")
_BRACKETED_PRODUCT = re.compile(r"(?:\b(?:int|real)|(?<!\w))\(([\w.]+(?:\*[\w.]+)*)\)")
_OPERATOR_BETWEEN_TERMS = re.compile(r"&&|\|\||(?<!=)\?|,")
# A sum in brackets may be multiplied, and seconds divided, on the way to the comparison.
_CONVERTS_FURTHER = re.compile(r"/60\b|\)\*60\b|\b60\*\(")
# An expression that has one of these counts in seconds.
_SECONDS = re.compile(
    r"time\(\)|\b(?:CurrentTime|Total(?:Job|Claim)RunTime|KeyboardIdle|ConsoleIdle"
    r"|RemoteWallClockTime|RetirementTimeRemaining)\b",
    re.IGNORECASE,
)


# Policies use these attributes. A name that is nearly one of them is a likely slip.
_ADDED_BY_THE_NEGOTIATOR = """
    SubmitterUserPrio SubmittorPrio SubmitterUserResourcesInUse SubmitterGroup SubmitterGroupQuota
    SubmitterGroupResourcesInUse SubmitterNegotiatingGroup SubmitterAutoregroup RemoteUserPrio
    RemoteUserFloor RemoteUserResourcesInUse RemoteGroup RemoteGroupQuota RemoteGroupResourcesInUse
    RemoteNegotiatingGroup RemoteAutoregroup MachineLastMatchTime MachineMatchCount
"""
_OF_SLOTS = """
    Activity AccountingGroup Arch AssignedGPUs AvailableGPUs ChildCpus ChildMemory ChildRemoteUser
    ClientMachine ClockDay ClockMin CondorLoadAvg ConsoleIdle Cpus CpuBusy CpuBusyTime CpuIsBusy
    CurrentRank CurrentTime DaemonStartTime DedicatedScheduler DetectedCpus DetectedGPUs
    DetectedMemory Disk Draining DynamicSlot EnteredCurrentActivity EnteredCurrentState
    FileSystemDomain GPUs HasDocker HasSingularity HibernationLevel HibernationState IsWakeAble
    IsWakeOnLanEnabled IsValidCheckpointPlatform JobId JobStart JobStarts KeyboardIdle KFlops
    LastHeardFrom LastPeriodicCheckpoint LoadAvg Machine MachineMaxVacateTime MaxJobRetirementTime
    Memory Mips MyCurrentTime Name NumDynamicSlots Offline OpSys OpSysAndVer OpSysMajorVer
    PartitionableSlot PreemptingAccountingGroup PreemptingOwner PreemptingRank PreemptingUser Rank
    RemoteOwner RemoteUser RetirementTimeRemaining SlotID SlotType SlotTypeID SlotWeight Start State
    TotalClaimRunTime TotalClaimSuspendTime TotalCondorLoadAvg TotalCpus TotalDisk TotalGPUs
    TotalJobRunTime TotalJobSuspendTime TotalLoadAvg TotalMemory TotalSlotCpus TotalSlotDisk
    TotalSlotGPUs TotalSlotMemory TotalSlots TotalTimeUnclaimedIdle UidDomain Unhibernate
    VirtualMemory WithinResourceLimits
"""
_OF_JOBS = """
    AcctGroup AcctGroupUser ClusterId ConcurrencyLimits CpusUsage DAGManJobId DiskUsage
    EnteredCurrentStatus ExecutableSize GlobalJobId GPUsUsage ImageSize InteractiveJob JobBatchName
    JobCurrentStartDate JobCurrentStartExecutingDate JobMaxVacateTime JobPrio JobRunCount
    JobStartDate JobStatus JobUniverse MemoryUsage NiceUser NumJobMatches NumJobStarts
    NumShadowStarts Owner ProcId ProjectName QDate RemoteSysCpu RemoteUserCpu RemoteWallClockTime
    RequestCpus RequestDisk RequestGPUs RequestMemory RequireGPUs Requirements ResidentSetSize
    Scheduler User WantDocker WantGracefulRemoval
"""
_KNOWN = {name.lower(): name for name in (_ADDED_BY_THE_NEGOTIATOR + _OF_SLOTS + _OF_JOBS).split()}
_VERY_ALIKE = 0.87


def meant_by(name: str, in_use: Collection[str]) -> str | None:
    """Returns the attribute that the name misspells. `in_use` has further names, in lower case."""
    word = name.lower()
    if word in _KNOWN or word in in_use:
        return None
    near = nearest(word, _KNOWN, _VERY_ALIKE)
    return _KNOWN[near] if near else None


def undefined_macros(config: DaemonConfig, name: str) -> list[str]:
    """Returns the macros that this knob uses, directly or not, and that nothing defines."""
    missing = []
    seen = {name.upper()}
    pending = [name]
    while pending:
        knob = config.get(pending.pop())
        for use in _MACRO.finditer(knob.raw if knob else ""):
            macro, default = use.groups()
            if macro.upper() in seen:
                continue
            if config.get(macro):
                seen.add(macro.upper())
                pending.append(macro)
            elif default is None:
                seen.add(macro.upper())
                missing.append(macro)
    return missing


def names_in(expression: str) -> list[str]:
    """Returns the attributes that the expression reads, as they are written."""
    return list(dict.fromkeys(_NAME.findall(_STRING.sub("0", expression[:_MAX_LENGTH]))))


def spelled_out(config: DaemonConfig, name: str, slot: Ad) -> str:
    """Expands the knob's macros and the slot's attributes, except those that count hours."""

    def macro(use: re.Match[str]) -> str:
        used, default = use.groups()
        knob = config.get(used)
        if knob is None:
            return default or ""
        return used if _counts_hours(used, knob.value) else knob.raw

    def attribute(use: re.Match[str]) -> str:
        text = slot.attrs.get(use[1].lower(), "0")
        return use[0] if is_literal(text) or _HOURS.search(use[1]) else f"({text})"

    text = _rewrite(_MACRO, macro, f"$({name})")
    return _rewrite(_NAME, attribute, _STRING.sub("0", text))


def _counts_hours(macro: str, value: str) -> bool:
    """Says whether a macro is a number of hours. A multiple of 3600, like $(HOUR), is seconds."""
    number = _number(value)
    return bool(_HOURS.search(macro)) and number is not None and number % 3600 != 0


def hours_as_minutes(text: str, in_seconds: bool) -> str:
    """Returns a product of hours and 60 that stands where seconds belong, or the empty string.

    `in_seconds` says that the value of the whole expression is taken as seconds.
    """
    text = _rewrite(_BRACKETED_PRODUCT, lambda group: group[1], "".join(text.split()))
    for term in _OPERATOR_BETWEEN_TERMS.split(text):
        counts_seconds = in_seconds or bool(_SECONDS.search(term))
        if not counts_seconds or _CONVERTS_FURTHER.search(term):
            continue
        for product in _PRODUCT.findall(term):
            factors = product.split("*")
            names = [factor for factor in factors if _number(factor) is None]
            scale = math.prod(_number(factor) or 1 for factor in factors)
            if len(names) == 1 and _HOURS.search(names[0]) and scale == 60:
                return " * ".join(factors)
    return ""


def _rewrite(pattern: re.Pattern[str], replace: Callable[[re.Match[str]], str], text: str) -> str:
    """Substitutes a bounded number of times, because definitions may be circular."""
    for _ in range(_MAX_DEPTH):
        text = pattern.sub(replace, text[:_MAX_LENGTH])
    return text[:_MAX_LENGTH]


def _number(text: str) -> float | None:
    try:
        return float(text)
    except ValueError:
        return None
