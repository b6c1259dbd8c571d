"""The negotiator's rules and accounts, and the attributes that it adds to ads from them."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from roosterd.core.classads.ad import Ad, quote

NO_GROUP = "<none>"
BEST_REAL_PRIORITY = 0.5

# Worked out during a cycle, and published nowhere.
_ALWAYS_HIDDEN = frozenset(
    f"{side}group{what}" for side in ("submitter", "remote") for what in ("quota", "resourcesinuse")
) | {"submitternegotiatinggroup", "submitterautoregroup"}


@dataclass(frozen=True)
class Account:
    priority: float  # effective; lower is better
    usage: float = 0  # weighted slots
    share: float = 0  # weighted slots that the last cycle's first round allowed
    ceiling: float = -1
    floor: float = 0


@dataclass(frozen=True)
class PreemptionConfig:
    """The defaults are HTCondor's."""

    consider: bool = True
    early: bool = False
    pslot: bool = False
    requirements: str = "false"  # PREEMPTION_REQUIREMENTS; empty if set to nothing
    groups: tuple[str, ...] = ()
    default_factor: float = 1000
    accounts: Mapping[str, Account] = field(default_factory=dict)
    idle_jobs: Mapping[str, int] = field(default_factory=dict)  # by submitter

    def account(self, submitter: str) -> Account:
        return self.accounts.get(submitter) or Account(BEST_REAL_PRIORITY * self.default_factor)

    def group(self, submitter: str) -> str:
        name = submitter.lower()
        above = [group for group in self.groups if name.startswith(f"{group.lower()}.")]
        return max(above, key=len, default=NO_GROUP)

    def hidden(self, submitter: str) -> frozenset[str]:
        """Attributes that the negotiator adds, and whose values cannot be had from outside."""
        if submitter in self.accounts or self.group(submitter) == NO_GROUP:
            return _ALWAYS_HIDDEN
        # A newcomer takes its priority factor from its group.
        return _ALWAYS_HIDDEN | {"submitteruserprio", "submittorprio"}

    def attributes(self, side: str, submitter: str) -> dict[str, str]:
        """What the negotiator adds to a job (side "submitter") or a claimed slot ("remote")."""
        account = self.account(submitter)
        extra = {"submittorprio": account.priority} if side == "submitter" else {}
        numbers = extra or {"remoteuserfloor": account.floor}
        numbers |= {f"{side}userprio": account.priority, f"{side}userresourcesinuse": account.usage}
        texts = {name: repr(float(number)) for name, number in numbers.items()}
        return {**texts, f"{side}group": quote(self.group(submitter))}

    def is_at_ceiling(self, submitter: str) -> bool:
        account = self.account(submitter)
        return 0 <= account.ceiling <= account.usage

    def is_surely_within_share(self, submitter: str, by_rank: bool) -> bool:
        """Past its share a submitter may still get what others leave, so there is no sure no."""
        if self.groups:
            return False
        account = self.account(submitter)
        return by_rank or account.usage <= 0 or account.usage < account.share


def submitter_of(job: Ad) -> str:
    user, group = job.string("user"), job.string("accountinggroup")
    return f"{group}@{user.rpartition('@')[2]}" if group else user


def claimant_of(slot: Ad) -> str:
    """Whom a job has to beat: the user who waits for the slot, or else the one who has it."""
    for name in ("preemptingaccountinggroup", "preemptinguser", "accountinggroup", "remoteuser"):
        if name in slot.attrs and (user := slot.string(name)):
            return user
    return ""
