"""Orders nodes not to hibernate while a window keeps them on, or they are under maintenance.

The order names the time at which it lapses, so no node stays awake for good if roosterd is gone.
"""

from roosterd.core.actions import StartdOp, StartdRequest
from roosterd.core.enums import EventKind
from roosterd.core.lifecycle import maintenance, windows
from roosterd.core.lifecycle.state import PoolState
from roosterd.core.model import Machine
from roosterd.core.setting_declaration import HOUR

_RETRY = 15.0
_NO_ORDER = "its drop-in takes no order to stay awake; install this release's execute-node.conf"


def update_orders(pool: PoolState) -> None:
    wanted = {name: int(window.end) for name, window in windows.kept_on(pool).items()}
    wanted |= maintenance.awake_until(pool)
    ordered = (machine.name for machine, seen in pool.notable() if seen.awake_until)
    for name in dict.fromkeys([*wanted, *ordered]):
        seen, until = pool.statuses.get(name), wanted.get(name, 0)
        if not (seen and seen.live) or pool.machines[name].is_going_down:
            continue
        if seen.awake_until is None:
            on_startd_result(pool, pool.machines[name], _NO_ORDER)
            continue
        differs = seen.awake_until != until and max(seen.awake_until, until) > pool.now
        if differs and pool.due((StartdOp.STAY_AWAKE, name, seen.startd, until), _RETRY):
            pool.request(StartdRequest(name, StartdOp.STAY_AWAKE, seen.address, until=until))


def on_startd_result(pool: PoolState, machine: Machine, error: str) -> None:
    if error and pool.due((EventKind.NOT_KEPT_AWAKE, machine.name), 12 * HOUR):
        pool.record(EventKind.NOT_KEPT_AWAKE, machine, message=error)
