"""The records in which workers tell how the pool is set up, mostly for `doctor`.

Without `htcondor2`, the ClassAd library lacks `MY`, `CurrentTime` and many functions. So the worker
evaluates every expression whose value a check needs.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from roosterd.core.analysis.preemption import PreemptionConfig
from roosterd.core.classads.ad import Ad, is_literal, references

CANDIDATE = "a host with the candidate"  # This stands where the name of a machine would.


class CollectorInfo(NamedTuple):
    """roosterd's standing with one collector, and that collector's configuration."""

    identity: str  # The collector takes roosterd for this user.
    rights: frozenset[str]
    knobs: Mapping[str, str] | None  # This is None if it does not show its configuration.
    is_believed: bool = True  # Other hosts take an ad with this identity for roosterd's.


class Daemons(NamedTuple):
    """The pool's daemons, and how its negotiator treats sleepers and held machines."""

    negotiators: Mapping[str, str]  # Each name has its CondorVersion, as in `schedds`.
    schedds: Mapping[str, str]
    roosters: list[str]  # The masters of these hosts run a condor_rooster.
    ranks_sleepers_last: bool  # NEGOTIATOR_PRE_JOB_RANK prefers any free slot that is up.
    evicts_before_waking: bool = False  # The pool preempts, and a claimed slot may beat a sleeper.
    applies_hold_list: bool = False  # NEGOTIATOR_SLOT_CONSTRAINT reads the list of held machines.
    refuses_reschedule: bool = False  # A negotiator will not start a cycle for roosterd.
    # The negotiator's ranks spread jobs over the machines with slots of this sort.
    spreads_over_static: bool = False
    spreads_over_partitionable: bool = False


class HoldMapResult(NamedTuple):
    """What came of giving the collector the list of held machines."""

    in_force: bool = False  # The collector has read the list, and the negotiator applies it.
    problem: str = ""  # This is empty where the pool is not set up for such a list.
    is_final: bool = True  # Trying again soon would change nothing.


class Knob(NamedTuple):
    """One entry of a daemon's configuration."""

    raw: str
    value: str  # The value has its macros expanded.
    source: str = ""  # The source is a file and a line, or empty for a default.


class DaemonConfig(NamedTuple):
    """The whole configuration of one daemon."""

    owner: str  # Messages name the daemon by this, as in "the negotiator" or a machine's name.
    daemon: str  # The daemon is NEGOTIATOR or STARTD.
    knobs: Mapping[str, Knob]  # The names are in upper case.

    def get(self, name: str) -> Knob | None:
        """Returns the knob as this daemon reads it: one with the daemon's prefix wins."""
        return self.knobs.get(f"{self.daemon}.{name.upper()}") or self.knobs.get(name.upper())

    def value(self, name: str) -> str:
        """Returns the knob's expanded value, or "" if it is not defined."""
        knob = self.get(name)
        return knob.value if knob else ""


class SlotPolicy(NamedTuple):
    """What one slot's ad says about preemption."""

    ad: Ad
    machine: str
    retirement_time: float
    vacate_time: float
    rolls_up: bool  # The slot is partitionable, and advertises what pslot preemption needs.
    ranks_jobs: bool  # The slot's RANK may differ from one job to another.

    @classmethod
    def of(cls, ad: Ad) -> "SlotPolicy":
        rank = references(ad.attrs.get("rank", "0"))
        reads_only_literals = all(
            is_literal(ad.attrs.get(name, "")) for name in rank.mine | rank.unscoped
        )
        return cls(
            ad=ad,
            machine=ad.string("machine"),
            retirement_time=ad.number("maxjobretirementtime"),
            vacate_time=ad.number("machinemaxvacatetime"),
            rolls_up=ad.flag("partitionableslot") and ad.flag("pslotrollupinformation"),
            ranks_jobs=bool(rank.theirs) or not reads_only_literals,
        )


@dataclass
class PoolPolicy:
    """The pool's preemption policy, as far as it could be read."""

    configs: list[DaemonConfig] = field(default_factory=list)
    slots: list[SlotPolicy] = field(default_factory=list)  # Each different policy has one slot.
    unread: list[str] = field(default_factory=list)  # Each line says what was not read, and why.
    attributes: set[str] = field(default_factory=set)  # Some slots have these, in lower case.
    preemption: PreemptionConfig = field(default_factory=PreemptionConfig)

    @property
    def negotiator(self) -> DaemonConfig | None:
        """The running negotiator's configuration, or else the one in this host's files."""
        return next((config for config in self.configs if config.daemon == "NEGOTIATOR"), None)
