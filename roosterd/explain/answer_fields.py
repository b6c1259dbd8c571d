"""The fields of `why --json`. Which of them an answer has depends on its reason."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, NotRequired, TypedDict

if TYPE_CHECKING:  # Light commands must not load the analyses.
    from roosterd.control.replies.machines import MachineReport
    from roosterd.control.replies.pool import DisagreementReport, WindowReport
    from roosterd.core.analysis.match_analysis import NearestMachine
    from roosterd.core.analysis.preemption import Preemption
    from roosterd.core.enums.wakes import Limit
    from roosterd.explain.hosts.past_wakes import PastWake


class AnswerFields(TypedDict):
    """The answer in words. Sentences may change between releases."""

    reason: str
    """For a job, a [reason code](../guide/troubleshooting.md#reason-codes). For a machine, its
    state, or `never_seen`."""
    verdict: str
    """The answer in one line."""
    evidence: list[str]
    """What it rests on."""
    remedy: str
    """What to do about it."""
    next: NotRequired[str]
    """What happens next to the machine."""
    fates: NotRequired[list[dict[str, object]]]
    """For like jobs that fare differently, and for a DAG: an answer for each part, with the number
    of its `jobs`."""


class JobFields(TypedDict, total=False):
    """The evidence about a job, as data."""

    machines: list[str]
    """The machines that the reason is about: those that run it, are woken for it, or fit it."""
    job_class: str
    """The key of its job class; empty if it was planned alone."""
    limit: Limit
    """What the wake that it needs waits for."""
    due_at: float | None
    """When the first machine that is waking for it should be ready."""
    starts_at: float | None
    """When it should start there."""
    run_time: float | None
    """How many seconds such jobs run."""
    cap: dict[str, str | float]
    """The `name` and `size` of the limit, quota or ceiling that it waits behind."""
    futile_until: float | None
    """When roosterd next tries a machine for such jobs."""
    slots_needed: int
    """How many slots a parallel job needs at once."""
    nearest: NearestMachine | None
    """The machine that comes nearest to fitting it."""
    preemption: Preemption | None
    """Whether it would [preempt](../guide/preemption.md) a running job."""
    disagreement: DisagreementReport
    """How the pool has done other than the planner expected."""
    never_seen: list[str]
    """Where no free machine fits: up to 1,000 machines that only the inventory knows."""
    cause: str
    """Why roosterd cannot plan for it."""
    since: float
    """When it entered its present status, unless that is idle."""
    hold_reason: str
    """Its HoldReason."""
    deferred_until: float
    """Its deferral time."""
    materialized: int
    """How many jobs its cluster has made so far."""
    max_materialize: int | None
    """That cluster's `max_materialize`."""
    max_idle: int | None
    """That cluster's `max_idle`."""
    nodes: dict[str, int | None]
    """A DAG's nodes, as DAGMan last counted them: `total`, `done`, `failed`, `futile`, `unready`
    and `ready`."""
    node_jobs: dict[str, int]
    """How many of the DAG's jobs are in the queue, by status."""
    job: str
    """In a DAG's `fates`: one job of that part."""
    node: str
    """That job's node."""


@dataclass
class MagicPacket:
    """Where a magic packet for the machine would go."""

    mac: str
    """The MAC that it carries."""
    mac_from: str
    """`the inventory` or `its ad`."""
    addresses: list[str]
    """The addresses that it is sent to."""
    port: int
    """The port that it is sent to."""
    doubt: str
    """Why it may not arrive; empty if no cause is known."""
    relays: list[str]
    """The relays that would send it."""


class HostFields(TypedDict, total=False):
    """The evidence about a machine, as data. A machine that was never seen has none."""

    machine: MachineReport
    """The machine, as `status` has it."""
    wakes: list[PastWake]
    """Its last five wakes, the oldest first."""
    magic_packet: MagicPacket | None
    """Where its magic packet goes; null if it gets none, and on another host."""
    windows: list[WindowReport]
    """The windows that cover it."""


class Facts(JobFields, HostFields):
    """The evidence of any answer."""
