"""Reports the history of the pool, or of some machines."""

from collections import Counter
from collections.abc import Collection

from roosterd.control.replies.events import EventReport, EventsReply
from roosterd.core.addresses import short_name
from roosterd.core.privacy import public
from roosterd.engine.engine import Engine


def events_report(
    engine: Engine,
    names: Collection[str] | None,
    since: float = 0.0,
    after_id: int = 0,
    *,
    page_size: int = 1 << 30,
    latest: int | None = None,
    only_public: bool = False,
) -> EventsReply:
    """Returns one page of events. With `latest`, all before so many last ones are left out."""
    # A machine may have had events under its short name before it had an ad.
    full_names = _full_names(engine.pool_state.machines)
    if names is not None:
        earlier = [short_name(name) for name in names if full_names.get(short_name(name)) == name]
        names = {*names, *earlier}
    left_out = 0
    if latest:
        last_left_out, left_out = engine.store.cut_off_events(names, since, latest)
        after_id = max(after_id, last_left_out)
    events = []
    for number, stored in engine.store.events(names, since, after_id, page_size):
        event = public(stored) if only_public else stored
        events.append(
            EventReport(
                id=number,
                at=event.at,
                kind=event.kind,
                machine=full_names.get(event.machine, event.machine),
                reason=event.reason,
                wake_id=event.wake_id,
                state=event.state,
                detail=dict(event.detail),
            )
        )
    return EventsReply(events, more=len(events) == page_size, left_out=left_out)


def _full_names(machines: Collection[str]) -> dict[str, str]:
    """Returns the machine that each short name stands for, where it can be only one."""
    counts = Counter(map(short_name, machines))
    full_names = {}
    for name in machines:
        short = short_name(name)
        if counts[short] == 1 and short not in machines:
            full_names[short] = name
    return full_names
