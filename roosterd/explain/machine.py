"""Gathers what the daemon, its database and the pool know about one machine."""

from dataclasses import asdict

from roosterd.core.terms import Reason
from roosterd.daemon import reports
from roosterd.daemon.messages import Refusal
from roosterd.daemon.rehearsal import Rehearsal
from roosterd.explain import host
from roosterd.explain.answer import Daemon, Json
from roosterd.explain.job import offers
from roosterd.explain.story import paged
from roosterd.pool.errors import PoolError
from roosterd.settings.hostlist import resolve

_ALL_EVENTS = 1 << 30


async def why_host(trial: Rehearsal, daemon: Daemon, pattern: str) -> Json:
    engine, live = trial.engine, daemon("status")
    if live:
        trial.notes.clear()  # they are about the database, for which the daemon makes up
    recorded = dict(engine.ledger.machines)
    offered = await _offers(trial, known=bool(live or recorded))
    status = live or reports.status(engine)
    machines = {machine["name"]: machine for machine in status["machines"]}
    names = resolve([pattern], [*machines, *trial.config.inventory.beyond(machines.keys())])
    if len(names) > 1:
        raise Refusal("`why` takes one host; for several, use `status` or `timeline`", 2)
    [name] = names
    if (machine := machines.get(name)) is None:
        return {"host": name} | host.never_seen(name).as_json() | {"notes": trial.notes}
    if live:
        events = list(paged(lambda **page: daemon("events", hosts=names, **page) or {}))
    else:
        rows = engine.store.events(names, 0.0, 0, _ALL_EVENTS)
        events = [{"id": number, **asdict(event)} for number, event in rows]
        seen = engine.ledger.sightings.get(name)
        if seen and (name not in recorded or recorded[name].state != machine["state"]):
            machine["since"] = (seen.startd if seen.live else seen.heard) or machine["since"]
    rules = engine.ledger.policy.rules_for(name)
    case = host.Case(machine, status, events, rules, offered.get(name), live is not None)
    return {"host": name} | host.explain(case).as_json() | {"notes": trial.notes}


async def _offers(trial: Rehearsal, known: bool) -> dict[str, Reason]:
    try:
        await trial.survey()
        situation, plan = await trial.plan()
    except PoolError as error:
        if not known:
            raise
        trial.notes.append(f"this is what roosterd last knew: {error}")
        return {}
    return offers(situation, plan)
