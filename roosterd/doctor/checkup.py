"""Runs every check. A check that cannot be made is a finding, and never stops the others."""

import re
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AsyncExitStack, aclosing
from dataclasses import replace
from functools import partial
from itertools import islice
from pathlib import Path

from roosterd.condor.worker.calls import Worker
from roosterd.doctor import devices, manager, nodes, policy
from roosterd.doctor.finding import Finding, Level
from roosterd.errors import ConfigError, PoolError, RequestError
from roosterd.files import read_text
from roosterd.power.dispatcher import PowerDispatcher
from roosterd.state.session import Session, open_session

_NEEDED_FOR_A_TRIAL = ("collector", "pool", "schedds", "nodes")


async def examine_candidate(path: Path | None, file: Path) -> AsyncIterator[list[Finding]]:
    read_text(file)
    if re.search(r"[|$\n]", str(file)):
        raise RequestError(
            "HTCondor would take | and $ in that path for orders; rename the file", 2
        )
    async with open_session(path, own_settings=True) as session:
        try:
            yield policy.examine(await session.pool.call(Worker.read_candidate, file))
        except PoolError as error:
            message = f"HTCondor cannot read {file}: {error}"
            yield [
                Finding("policy_readable", Level.ERROR, message, "Correct it before you deploy it.")
            ]


async def examine(
    path: Path | None, progress: devices.Progress, trial: bool = False
) -> AsyncIterator[list[Finding]]:
    """Yields findings as they are made. Raises ConfigError only if the settings are unusable."""
    opening, unread = partial(open_session, path, own_settings=True), ""
    async with AsyncExitStack() as stack:
        try:
            session = await stack.enter_async_context(opening(secrets=True))
        except ConfigError as error:
            session, unread = await stack.enter_async_context(opening()), str(error)
        checkup = _Checkup(session)
        is_trial = (
            trial or session.config.settings.dry_run or session.engine.pool_state.policy.dry_run
        )
        async for findings in _every_check(checkup, unread, progress):
            yield [_in_a_trial(each) for each in findings] if is_trial else findings


def _in_a_trial(finding: Finding) -> Finding:
    """A trial only reads, so whatever else is amiss can wait for the real thing."""
    if finding.check == "condor_rooster":
        message = "A trial runs beside condor_rooster, to be compared with it."
        return finding if finding.level is Level.OK else Finding(finding.check, Level.OK, message)
    if finding.level is not Level.ERROR or finding.check in _NEEDED_FOR_A_TRIAL:
        return finding
    return replace(finding, level=Level.WARNING, message=f"After the trial: {finding.message}")


async def _every_check(
    checkup: "_Checkup", unread: str, progress: devices.Progress
) -> AsyncIterator[list[Finding]]:
    yield checkup.settings(unread)
    yield await _attempt("collector", checkup.collectors)
    if checkup.reachable:
        yield await _attempt("pool", checkup.daemons)
    if checkup.pool_was_read:
        yield await _attempt("nodes", checkup.nodes)
        yield await _attempt("policy_readable", checkup.policy)
    else:
        message = "Schedds, the negotiator and the nodes are not checked."
        yield [Finding("pool", Level.WARNING, message, "Run this again once the pool answers.")]
        if (rooster := manager.check_rooster(())).level is not Level.OK:
            yield [rooster]
    yield await checkup.devices(None if unread else progress)


async def _attempt(name: str, checks: Callable[[], Awaitable[list[Finding]]]) -> list[Finding]:
    try:
        return await checks()
    except PoolError as error:
        return [Finding(name, Level.ERROR, f"Cannot check: {error}.", manager.REACH_COLLECTOR)]


class _Checkup:
    def __init__(self, session: Session) -> None:
        self._session, self._config, self._pool = session, session.config, session.pool
        self._pool_state = session.engine.pool_state
        self.reachable = self.pool_was_read = False

    def settings(self, unread: str) -> list[Finding]:
        file = self._config.file or "No file"
        findings = [Finding("settings", Level.OK, f"{file}: the settings are valid.")]
        if unread:
            message = f"No BMC or plug is tried: {'; '.join(unread.splitlines())}."
            findings = [Finding("settings", Level.ERROR, message, "Correct that, or use sudo.")]
        fix = "Use sudo, so that holds made by command are checked too."
        return findings + [
            Finding("state", Level.WARNING, f"{n}.", fix) for n in self._session.notes
        ]

    async def collectors(self) -> list[Finding]:
        answers, failures = await self._pool.call(Worker.check_collectors)
        self.reachable = bool(answers)
        inventory, settings = self._config.inventory, self._config.settings
        rules = [inventory.default_rules(), *(host.rules for host in inventory.listed().values())]
        return [
            finding
            for host, answer in sorted((answers | failures).items())
            for finding in manager.check_collector(
                host, answer, rules, settings.advertise, self._config.follows_negotiator
            )
        ]

    async def daemons(self) -> list[Finding]:
        pool_view = await self._session.query_pool()
        daemons = await self._pool.call(Worker.read_daemons)
        self.pool_was_read = True
        return [
            *manager.check_schedds(daemons, pool_view.silent),
            manager.check_rooster(daemons.roosters),
            manager.check_rank(daemons),
            *manager.check_hold_list(daemons),
            *manager.check_versions(daemons),
            *manager.check_packing(self._pool_state.policy.planning),
        ]

    async def nodes(self) -> list[Finding]:
        pool_state = self._pool_state
        bypassed = await self._pool.call(Worker.bypassed_gates)
        slots = (await self._pool.call(Worker.last_snapshot, {})).machines
        addresses = nodes.to_be_ordered(pool_state)
        sample = dict(islice(addresses.items(), nodes.MAX_ASKED))
        answers = await self._pool.call(Worker.check_startds, sample)
        return [
            *nodes.check_macs(pool_state),
            *nodes.check_wake_on_lan(pool_state),
            *await nodes.check_packet_routes(pool_state, self._config.hosts(pool_state.machines)),
            *nodes.check_power_downs(pool_state, bool(self._session.source.running)),
            *nodes.check_drop_in(pool_state, slots, bypassed),
            *nodes.check_old_drop_ins(slots),
            *nodes.check_conflicts(pool_state),
            *nodes.check_holds(pool_state, slots),
            *nodes.check_stay_awake(pool_state),
            *nodes.check_rights(pool_state, answers, len(addresses)),
        ]

    async def policy(self) -> list[Finding]:
        return policy.examine(await self._pool.call(Worker.read_policy))

    async def devices(self, progress: devices.Progress | None) -> list[Finding]:
        known = list(self._pool_state.machines)
        not_in_pool = self._config.inventory.not_in_pool(known)
        machines = self._config.hosts([*known, *not_in_pool])
        outsiders = frozenset(not_in_pool if self.pool_was_read else ())
        ours = {name: host for name, host in machines.items() if name not in outsiders}
        findings = list(devices.check_problems(ours))
        if progress:
            async with aclosing(PowerDispatcher()) as power:
                broker = self._config.settings.mqtt
                outcomes = await devices.log_in(power, machines, broker, progress)
                findings += devices.check_logins(outcomes, outsiders)
                findings += await devices.check_relays(power, machines)
                findings += devices.check_reset_types(machines, outcomes)
                findings += await devices.check_owners(power, machines, outcomes)
        return findings
