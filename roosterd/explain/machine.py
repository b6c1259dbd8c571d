"""Gathers what the daemon, its database and the pool know about one machine."""

from dataclasses import asdict

from roosterd.control import replies
from roosterd.core.enums import Reason
from roosterd.engine.session import ReadOnlySession
from roosterd.errors import PoolError, RequestError
from roosterd.explain import host
from roosterd.explain.answer import Daemon, Json
from roosterd.explain.event_text import paged
from roosterd.explain.job import offers
from roosterd.inventory.hostlist import resolve

_ALL_EVENTS = 1 << 30


async def why_host(session: ReadOnlySession, daemon: Daemon, pattern: str) -> Json:
    engine, live = session.engine, daemon("status")
    if live:
        session.notes.clear()  # they are about the database, for which the daemon makes up
    recorded = dict(engine.pool_state.machines)
    offered = await _offers(session, known=bool(live or recorded))
    status = live or replies.status(engine)
    machines = {machine["name"]: machine for machine in status["machines"]}
    names = resolve([pattern], [*machines, *session.config.inventory.beyond(machines.keys())])
    if len(names) > 1:
        raise RequestError("`why` takes one host; for several, use `status` or `timeline`", 2)
    [name] = names
    if (machine := machines.get(name)) is None:
        return {"host": name} | host.never_seen(name).as_json() | {"notes": session.notes}
    if live:
        events = list(paged(lambda **page: daemon("events", hosts=names, **page) or {}))
    else:
        rows = engine.store.events(names, 0.0, 0, _ALL_EVENTS)
        events = [{"id": number, **asdict(event)} for number, event in rows]
        seen = engine.pool_state.statuses.get(name)
        if seen and (name not in recorded or recorded[name].state != machine["state"]):
            machine["since"] = (seen.startd if seen.live else seen.heard) or machine["since"]
    rules = engine.pool_state.policy.rules_for(name)
    case = host.Case(machine, status, events, rules, offered.get(name), live is not None)
    return {"host": name} | host.explain(case).as_json() | {"notes": session.notes}


async def _offers(session: ReadOnlySession, known: bool) -> dict[str, Reason]:
    try:
        await session.query_pool()
        planner_input, plan = await session.plan()
    except PoolError as error:
        if not known:
            raise
        session.notes.append(f"this is what roosterd last knew: {error}")
        return {}
    return offers(planner_input, plan)
