"""Carries the running daemon's state over the control socket, into a read-only session.

Any local user may ask for it. It is JSON, so neither side runs anything that the other sends.
"""

from base64 import b64decode, b64encode
from collections.abc import Collection
from functools import partial

from pydantic import TypeAdapter, ValidationError

from roosterd.control.client import ControlClient
from roosterd.control.replies import CachedAdsReply, StateReply
from roosterd.core.model import Machine
from roosterd.core.planner.planner import PlannerMemory
from roosterd.engine.engine import Engine
from roosterd.engine.read_only_session import DaemonState, DaemonStore, LastPlan
from roosterd.errors import RequestError
from roosterd.settings.config import Config
from roosterd.store.opening import VERSION

_STATE, _MACHINE = TypeAdapter(DaemonState), TypeAdapter(Machine)
_NAMES_PER_REQUEST = 200  # So many of the longest names fit in an unprivileged request.


def state_reply(engine: Engine, config: Config, memory: PlannerMemory) -> StateReply:
    pool, overridden = engine.pool_state, engine.store.overrides()
    state = DaemonState(
        machines=list(pool.machines.values()),
        global_state=pool.global_state,
        waits=pool.waits,
        may_mark=pool.may_mark,
        shared_bmcs=pool.shared_bmcs,
        dry_run=pool.policy.dry_run,
        # The values are those of `config show`, which leaves secrets out.
        overrides={row.key: row.value for row in config.rows() if row.key in overridden},
        memory=memory,
        last_plan=LastPlan.of(pool.plan),
    )
    # Machines are converted one by one, so that the event loop's thread gets its turns.
    machines = [_MACHINE.dump_python(m, mode="json", exclude_defaults=True) for m in state.machines]
    rest = _STATE.dump_python(state, mode="json", exclude={"machines"})
    return {"schema": VERSION, "machines": machines, "rest": rest}


def cached_ads_reply(engine: Engine, names: Collection[str]) -> CachedAdsReply:
    ads = engine.store.cached_ads(names)
    return {"ads": {name: b64encode(packed).decode() for name, packed in ads.items()}}


def fetch(daemon: ControlClient) -> DaemonStore:
    """Raises RequestError if the daemon does not answer, or is of a release that differs."""
    try:
        if (reply := daemon.state())["schema"] == VERSION:
            state = _STATE.validate_python({**reply["rest"], "machines": reply["machines"]})
            return DaemonStore(state, partial(_fetch_ads, daemon))
    except ValidationError:
        pass
    except RequestError as refusal:
        if refusal.status != 2:  # Release 1.0.0 refuses the command with this status.
            raise
    raise RequestError("the daemon is of another release; restart it")


def _fetch_ads(daemon: ControlClient, names: list[str]) -> dict[str, bytes]:
    starts = range(0, len(names), _NAMES_PER_REQUEST)
    pages = (daemon.cached_ads(names[start : start + _NAMES_PER_REQUEST]) for start in starts)
    return {name: b64decode(text) for page in pages for name, text in page["ads"].items()}
