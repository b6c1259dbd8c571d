"""What the daemon answers to an order."""

from dataclasses import dataclass, field

from msgspec import UNSET, UnsetType

from roosterd.control.replies.machines import HoldReport
from roosterd.control.replies.pool import WindowReport
from roosterd.core.enums.service import CommandResult


@dataclass
class OrderResults:
    """What an order did to each machine."""

    results: dict[str, CommandResult] = field(default_factory=dict)
    """By machine: what was done, or why nothing was."""
    holds: dict[str, list[HoldReport]] = field(default_factory=dict)
    """By machine: the holds that it has afterwards."""
    lifted: dict[str, list[HoldReport]] = field(default_factory=dict)
    """By machine: the holds that the order ended."""


@dataclass
class OrderReply(OrderResults):
    """The reply to an order for some machines."""

    after_id: int = 0
    """The events of this order have higher ids."""
    running: bool = True
    """Whether a daemon took the order. If not, it is in the database."""

    def having(self, *wanted: CommandResult) -> list[str]:
        """Returns the machines with one of these results."""
        return [name for name, result in self.results.items() if result in wanted]


@dataclass
class ResultReply:
    """The reply to an order that names no machine."""

    result: CommandResult
    """What was done, or why nothing was."""


@dataclass
class SkippedReply:
    """The machines that `roosterd maintain` would skip."""

    skipped: dict[str, str]
    """By machine: why."""


@dataclass
class WindowsReply:
    """The outage or the power cap that an order has added or cancelled."""

    added: WindowReport | None
    """The new window."""
    removed: list[WindowReport]
    """The windows that it replaces, or that were cancelled."""
    obstacles: dict[str, list[str]] = field(default_factory=dict)
    """The machines that cannot take their whole part in an outage, by the cause: `not_installed`,
    `no_sleep_method`, `cannot_be_woken`, `conflict` or `in_use`."""
    running: bool | UnsetType = UNSET
    """False if no daemon took the order, so that nothing happens until one runs."""
