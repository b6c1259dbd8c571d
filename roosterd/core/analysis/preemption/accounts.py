"""The negotiator's settings and accounts, and the attributes that it adds to ads from them."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

from roosterd.core.classads.ad import Ad, quote

NO_GROUP = "<none>"
BEST_REAL_PRIORITY = 0.5

# The negotiator works these attributes out during a cycle, and publishes them nowhere.
_ALWAYS_HIDDEN = frozenset({"submitternegotiatinggroup", "submitterautoregroup"})
_OF_GROUPS = frozenset(
    f"{side}group{what}" for side in ("submitter", "remote") for what in ("quota", "resourcesinuse")
)


@dataclass(frozen=True)
class Account:
    """The negotiator's record of one submitter or group."""

    priority: float  # This is the effective priority, and lower is better.
    usage: float = 0  # The submitter has so many weighted slots.
    share: float = 0  # The first round of the last cycle allowed so many weighted slots.
    ceiling: float = -1  # A negative ceiling means none.
    floor: float = 0
    quota: float | None = None  # Only a group has this. It is the effective one of the last cycle.

    @property
    def is_at_ceiling(self) -> bool:
        return 0 <= self.ceiling <= self.usage


@dataclass(frozen=True)
class PreemptionConfig:
    """The negotiator's preemption settings and its accounts. The defaults are HTCondor's."""

    consider: bool = True
    early: bool = False
    pslot: bool = False
    requirements: str = "false"  # PREEMPTION_REQUIREMENTS is empty if it was set to nothing.
    groups: tuple[str, ...] = ()
    default_factor: float = 1000
    accounts: Mapping[str, Account] = field(default_factory=dict)
    idle_jobs: Mapping[str, int] = field(default_factory=dict)  # The key is the submitter.

    def account(self, submitter: str) -> Account:
        """Returns the submitter's account, or the one that a new submitter would get."""
        return self.accounts.get(submitter) or Account(BEST_REAL_PRIORITY * self.default_factor)

    def group(self, submitter: str) -> str:
        """Returns the innermost configured group that the submitter is in."""
        name = submitter.lower()
        above = [group for group in self.groups if name.startswith(f"{group.lower()}.")]
        return max(above, key=len, default=NO_GROUP)

    def hidden(self, submitter: str) -> frozenset[str]:
        """Returns the attributes that the negotiator adds, and whose values only it knows."""
        hidden = _ALWAYS_HIDDEN
        if any(self._group_account(group) is None for group in self.groups):
            hidden |= _OF_GROUPS
        # A new submitter takes its priority factor from its group.
        if submitter not in self.accounts and self.group(submitter) != NO_GROUP:
            hidden |= {"submitteruserprio", "submittorprio"}
        return hidden

    def _group_account(self, group: str) -> Account | None:
        account = self.accounts.get(group)
        return account if account and account.quota is not None else None

    def room_in_group(self, submitter: str) -> float:
        """Returns how many weighted slots the submitter's group may still take, at the least."""
        if not self.groups:
            return math.inf
        account = self._group_account(self.group(submitter))
        if account is None:
            return 0
        return (account.quota or 0) - account.usage

    def attributes(self, side: Literal["submitter", "remote"], submitter: str) -> dict[str, str]:
        """Returns what the negotiator adds to a job ("submitter") or a claimed slot ("remote")."""
        account = self.account(submitter)
        if side == "submitter":
            numbers = {"submittorprio": account.priority}  # HTCondor spells it so.
        else:
            numbers = {"remoteuserfloor": account.floor}
        numbers[f"{side}userprio"] = account.priority
        numbers[f"{side}userresourcesinuse"] = account.usage
        group = self.group(submitter)
        if self.groups and (of_group := self._group_account(group)):
            numbers[f"{side}groupquota"] = of_group.quota or 0
            numbers[f"{side}groupresourcesinuse"] = of_group.usage
        texts = {name: repr(float(number)) for name, number in numbers.items()}
        if self.groups:
            texts[f"{side}group"] = quote(group)
        return texts


def submitter_of(job: Ad) -> str:
    """Returns the name under which the negotiator accounts for the job."""
    user = job.string("user")
    if group := job.string("accountinggroup"):
        return f"{group}@{user.rpartition('@')[2]}"
    return user


def claimant_of(slot: Ad) -> str:
    """Returns the user whom a job must beat: the one who waits for the slot, or else has it."""
    for name in ("preemptingaccountinggroup", "preemptinguser", "accountinggroup", "remoteuser"):
        if name in slot.attrs and (user := slot.string(name)):
            return user
    return ""
