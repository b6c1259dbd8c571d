"""What must be proven about a machine before anything is done to it that can cost work.

The collector is hearsay: an ad may be minutes old, one slot of four, or a namesake's. So each proof
rests on an inspection, in which roosterd asks every startd on the host, and then every schedd.
Whoever does not answer has proven nothing. The first line that fails gives the Doubt beside it.

A machine is *empty* (`why_not_empty`) if:

    1. only one host answers under its name;                            CONFLICT
    2. no startd has a claim;                                           NOT_IDLE
    3. there is a startd, and every startd answers;                     UNREACHABLE
    4. each is drained by roosterd, or has its gate closed;             TAKES_JOBS
    5. no schedd has a job there;                                       SCHEDD_HAS_JOB
    6. every schedd answers, but for one that has long been silent.     SCHEDD_SILENT

It *may be stopped* (`why_not_stop`) if it is empty, and:

    7. no command of `maintain` may be running;                         MAINTENANCE_COMMAND
    8. nobody uses it outside HTCondor (`user_of`). A stop that an      IN_USE
       administrator ordered (`sleep`, `drain --then off`, an outage)
       goes ahead all the same.

It is *gone* (`why_not_gone`) if:

    1. it has no live ad, and no startd or port answers;                STARTD_RUNS
    2. no schedd has a job there;                                       SCHEDD_HAS_JOB
    3. there is a schedd, and every schedd answers.                     SCHEDD_SILENT

It is *dead* (`why_not_dead`) if it is gone but for a live ad, which outlasts a crash by minutes.

Each way of stopping a machine needs one of these proofs, and has further conditions of its own:

    a power-down                may be stopped, just before the order   `service/power_down`
    a cut of its power          gone, just before the order             `wake/failed_wakes`
    `roosterd power off`        may be stopped, or dead                 `service/power_switch`
    a command of `maintain`     empty, with every gate closed or a      `service/maintenance`
                                drain in its place. Gone will do for
                                the reboot.

`drain --wait` also ends only when the machine is empty with every gate closed (`is_proven_empty`).
An eviction needs no proof, because ending jobs is what it was ordered for (`service/gates`).
"""

from collections.abc import Iterable
from typing import NamedTuple

from roosterd.core.actions import InspectionRequest
from roosterd.core.enums.events import EventKind
from roosterd.core.enums.machines import Doubt
from roosterd.core.enums.service import AT_WORK, OUT_OF_SERVICE, Gate
from roosterd.core.inspection import Inspection, StartdAnswer
from roosterd.core.lifecycle.state import PoolState
from roosterd.core.model.machine import Machine, Startd

OWNER = "its owner has it, by the node's IS_OWNER"

# HTCondor's desktop policy also takes an owner to be gone after so long.
_KEYBOARD_IDLE = 900.0


class Objection(NamedTuple):
    doubt: Doubt
    detail: str = ""


def why_not_empty(pool: PoolState, machine: Machine, inspection: Inspection) -> Objection | None:
    """Returns None only if the machine has no job, and will take none."""
    answers = inspection.answers
    own = [answer.startd for answer in answers if answer.machine == machine.name]
    if are_on_two_hosts(own):
        return Objection(Doubt.CONFLICT, hosts_of(own))
    for answer in answers:
        if answer.claims:
            return Objection(Doubt.NOT_IDLE, f"{answer.claims} on {answer.startd.name}")
    if inspection.silent_startds or not answers:
        cause = next(iter(inspection.silent_startds.values()), "it has no live ad")
        return Objection(Doubt.UNREACHABLE, cause)
    for answer in answers:
        if answer.takes_jobs:
            return Objection(Doubt.TAKES_JOBS, answer.startd.name)
    # A schedd could only know of a startd that the collector lacks. One that stays unreadable, as
    # that of another pool may, does not keep every machine on once the collector knows them all.
    silent = [name for name in inspection.silent_schedds if not _is_long_silent(pool, name)]
    return _objection_of_schedds(inspection, silent)


def _is_long_silent(pool: PoolState, schedd: str) -> bool:
    has_been_silent = schedd in pool.silent_since and not pool.is_newly_silent(schedd)
    return has_been_silent and not pool.is_collector_young()


def _objection_of_schedds(inspection: Inspection, silent: list[str]) -> Objection | None:
    if inspection.busy_schedds:
        return Objection(Doubt.SCHEDD_HAS_JOB, inspection.busy_schedds[0])
    return Objection(Doubt.SCHEDD_SILENT, silent[0]) if silent else None


def why_not_gone(inspection: Inspection) -> Objection | None:
    """Returns None only if no startd runs, and no job. The schedds alone can speak for that."""
    return Objection(Doubt.STARTD_RUNS) if inspection.has_live_ad else why_not_dead(inspection)


def why_not_dead(inspection: Inspection) -> Objection | None:
    """Returns None only if nothing of HTCondor answers on the machine, and it has no job."""
    if inspection.answers:
        return Objection(Doubt.STARTD_RUNS)
    if inspection.port_answers:
        return Objection(Doubt.STARTD_RUNS, "something listens at its port")
    if not (inspection.empty_schedds or inspection.busy_schedds or inspection.silent_schedds):
        return Objection(Doubt.SCHEDD_SILENT, "the collector knows none")
    return _objection_of_schedds(inspection, list(inspection.silent_schedds))


def why_not_stop(pool: PoolState, machine: Machine, inspection: Inspection) -> Objection | None:
    """Returns None only if the machine may be stopped.

    TAKES_JOBS is no obstacle to the drain, so a command of `maintain` or an owner is reported in
    its place. The schedds' answers count only once the machine takes no jobs.
    """
    objection = why_not_empty(pool, machine, inspection)
    if objection and objection.doubt is not Doubt.TAKES_JOBS:
        return objection
    if runs_command(pool, machine):
        return Objection(Doubt.MAINTENANCE_COMMAND)
    if machine.power_down and machine.power_down.was_asked_for:
        return objection
    if user := user_of(pool, machine, inspection):
        return Objection(Doubt.IN_USE, user)
    return objection


def runs_command(pool: PoolState, machine: Machine) -> bool:
    """Says whether a command of `roosterd maintain` may be running on the machine.

    A command may outlive `maintain` itself, as behind ssh, so it counts until its timeout.
    """
    record = machine.maintenance_in(AT_WORK)
    if record is None:
        return False
    has_timed_out = 0 < record.until < pool.now
    return not has_timed_out


def user_of(pool: PoolState, machine: Machine, inspection: Inspection) -> str:
    """Says who or what uses the machine outside HTCondor, or returns ""."""
    rules = pool.rules(machine)
    answers = inspection.answers
    patience = _KEYBOARD_IDLE
    if rules.sleep_after and rules.sleep_after != "auto":
        patience = min(patience, rules.sleep_after)
    if any(_has_typed_within(answer, patience) for answer in answers):
        return "someone is at its keyboard"
    load = max((answer.other_load for answer in answers), default=0.0)
    if load >= rules.idle_load and not any(answer.claims for answer in answers):
        return f"it has a load of {load:.1f} that no job accounts for"
    return OWNER if any(answer.has_owner for answer in answers) else ""


def _has_typed_within(answer: StartdAnswer, seconds: float) -> bool:
    return answer.keyboard_idle is not None and answer.keyboard_idle < seconds


def note_conflict(pool: PoolState, machine: Machine, hosts: str) -> None:
    """Records the event, unless the conflict is known already."""
    if not in_conflict(pool, machine):
        pool.record(EventKind.CONFLICT, machine, message=hosts)


def in_conflict(pool: PoolState, machine: Machine) -> bool:
    """Says whether the ads, or the last inspection, show two hosts under this one name."""
    status = pool.statuses.get(machine.name)
    return has_doubt(machine, Doubt.CONFLICT) or bool(status and status.conflict)


def has_doubt(machine: Machine, doubt: Doubt) -> bool:
    return machine.finding is not None and machine.finding.doubt is doubt


def has_jobs(machine: Machine) -> bool:
    """Says whether the collector, or the machine itself, has told of a claim."""
    return bool(machine.jobs_running) or has_doubt(machine, Doubt.NOT_IDLE)


def forget_inspection(pool: PoolState, machine: Machine) -> None:
    """Drops the machine's inspection, because something has changed that it rested on."""
    pool.inspections.pop(machine.name, None)
    pool.timers.reset(InspectionRequest(machine.name))


def is_proven_empty(pool: PoolState, machine: Machine) -> bool:
    """Says whether a held machine was found empty. That lasts as long as its gate stays closed."""
    inspection = pool.last_inspection(machine.name)
    if inspection is None or not machine.holds or why_not_empty(pool, machine, inspection):
        return False
    if has_drain_for_a_gate(pool, machine):
        return all(answer.is_drained for answer in inspection.answers)
    return all(answer.is_held for answer in inspection.answers)


def has_drain_for_a_gate(pool: PoolState, machine: Machine) -> bool:
    """Says whether the machine's maintenance rests on the idle drain, for lack of the drop-in.

    That of 1.0.0 has a gate, but takes no order to stay awake. A drained slot is not Unclaimed,
    which the usual HIBERNATE waits for.
    """
    if not machine.maintenance_in(OUT_OF_SERVICE):
        return False
    status = pool.statuses.get(machine.name)
    takes_no_order = status is not None and bool(status.version) and status.awake_until is None
    # A drop-in that the work has just installed may take no order before the startd restarts.
    awaits_its_gate = machine.has_idle_drain and machine.gate is not Gate.CLOSED
    return machine.gate is Gate.NONE or takes_no_order or awaits_its_gate


def are_on_two_hosts(startds: Iterable[Startd]) -> bool:
    return len({startd.host for startd in startds}) > 1


def hosts_of(startds: Iterable[Startd]) -> str:
    return " and ".join(sorted({startd.host for startd in startds}))
