"""What a machine's startds and the pool's schedds say first-hand, when they are asked."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from roosterd.core.model.machine import Startd, StartVerdict


class StartdAnswer(NamedTuple):
    """What one startd says about itself."""

    startd: Startd
    machine: str  # Another name than the one asked about is that of a second startd on the host.
    claims: int
    is_held: bool  # Its gate is closed, and no slot gets past it.
    is_drained: bool  # It has roosterd's drain, or its order to hibernate.
    awake_until: int | None = None  # This is None if it takes no order to stay awake.
    has_owner: bool = False  # The site's IS_OWNER is true, whatever roosterd's gate does.
    keyboard_idle: float | None = None  # This is None if nobody has typed since its start.
    other_load: float = 0.0  # HTCondor's jobs do not account for this much of the load average.
    start: StartVerdict | None = None
    has_room: bool = False  # Some slot has no claim, and has cores.
    check_periods: tuple[float, ...] = ()  # A held startd lists the periods of its cron jobs.

    @property
    def takes_jobs(self) -> bool:
        return not (self.is_held or self.is_drained)


@dataclass(frozen=True)
class Inspection:
    """What all who were asked about one machine have said.

    The schedds are asked last, and only if no startd that answers has or takes a job.
    """

    at: float  # The inspection began at this time, so nothing in it is older.
    has_live_ad: bool
    answers: Sequence[StartdAnswer] = ()
    silent_startds: Mapping[str, str] = field(default_factory=dict)  # Each name has its cause.
    empty_schedds: Sequence[str] = ()  # These have no job on the machine.
    busy_schedds: Sequence[str] = ()
    silent_schedds: Sequence[str] = ()
    # Something listens at the port of a startd that is silent, or at that of the offline ad.
    port_answers: bool = False
