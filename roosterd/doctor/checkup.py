"""Runs every check. A check that cannot be made is a finding, and never stops the others."""

import asyncio
import re
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable
from contextlib import AsyncExitStack, aclosing
from dataclasses import replace
from functools import partial
from itertools import islice
from pathlib import Path

from roosterd.condor.diagnostics import Daemons
from roosterd.condor.worker.calls import Worker
from roosterd.doctor import devices, manager, nodes, policy, settings_files, surplus
from roosterd.doctor.finding import DROP_IN, Finding, Level
from roosterd.errors import ConfigError, PoolError, RequestError
from roosterd.files import read_text
from roosterd.power.dispatcher import PowerDispatcher
from roosterd.state.session import Session, open_session

_NEEDED_FOR_A_DRY_RUN = ("collector", "pool", "schedds", "nodes")


async def examine_candidate(path: Path | None, file: Path) -> AsyncGenerator[list[Finding], None]:
    """Checks the policy that this host would have if it read this configuration file last."""
    read_text(file)  # This raises the usual error for a file that cannot be read.
    if re.search(r"[|$\n]", str(file)):
        raise RequestError(
            "HTCondor would take | and $ in that path for orders; rename the file", 2
        )
    async with open_session(path, own_settings=True) as session:
        try:
            yield policy.examine(await session.pool.call(Worker.read_candidate, file))
        except PoolError as error:
            message = f"HTCondor cannot read {file}: {error}"
            fix = "Correct it before you deploy it."
            yield [Finding("policy_readable", Level.ERROR, message, fix)]


async def examine(
    path: Path | None, progress: devices.Progress, dry_run: bool = False
) -> AsyncGenerator[list[Finding], None]:
    """Yields findings as they are made. Raises ConfigError only if the settings are unusable.

    With `dry_run`, or if roosterd is set to one, only what a dry run needs counts as an error.
    """
    opening = partial(open_session, path, own_settings=True)
    secrets_error = ""
    async with AsyncExitStack() as stack:
        try:
            session = await stack.enter_async_context(opening(secrets=True))
        except ConfigError as error:
            # If only the secrets are at fault, all but the devices can still be checked.
            session = await stack.enter_async_context(opening())
            secrets_error = str(error)
        is_dry_run = (
            dry_run or session.config.settings.dry_run or session.engine.pool_state.policy.dry_run
        )
        async for findings in _Checkup(session).every_check(path, secrets_error, progress):
            if is_dry_run:
                findings = [_for_a_dry_run(finding) for finding in findings]
            yield findings


def _for_a_dry_run(finding: Finding) -> Finding:
    """Softens a finding. A dry run only reads, so whatever else is amiss can wait."""
    if finding.check == "condor_rooster" and finding.level is not Level.OK:
        message = "A dry run goes on beside condor_rooster, to be compared with it."
        return Finding(finding.check, Level.OK, message)
    if finding.fix.startswith(DROP_IN):
        finding = replace(finding, fix="`roosterd init full --take-over` sees to this.")
    elif finding.level is not Level.ERROR or finding.check in _NEEDED_FOR_A_DRY_RUN:
        return finding
    return replace(finding, level=Level.WARNING, message=f"After the dry run: {finding.message}")


async def _attempt(name: str, checks: Callable[[], Awaitable[list[Finding]]]) -> list[Finding]:
    """Makes some checks. If the pool fails them, the only finding says so, under this name."""
    try:
        return await checks()
    except PoolError as error:
        return [Finding(name, Level.ERROR, f"Cannot check: {error}.", manager.REACH_COLLECTOR)]


class _Checkup:
    """Fetches what the checks need from one session, and runs them."""

    def __init__(self, session: Session) -> None:
        self._session = session
        self._config = session.config
        self._pool = session.pool
        self._pool_state = session.engine.pool_state
        # The earlier checks set these, and the later ones depend on them.
        self._collector_answers = False
        self._has_full_token = False
        self._daemons: Daemons | None = None  # These are known once the pool has been read.

    async def every_check(
        self, path: Path | None, secrets_error: str, progress: devices.Progress
    ) -> AsyncIterator[list[Finding]]:
        yield await asyncio.to_thread(self._check_settings, path, secrets_error)
        yield await _attempt("collector", self._check_collectors)
        if self._collector_answers:
            yield await _attempt("pool", self._check_daemons)
        if self._daemons:
            yield await _attempt("nodes", partial(self._check_nodes, self._daemons))
            yield await _attempt("policy_readable", self._check_policy)
        else:
            message = "Schedds, the negotiator and the nodes are not checked."
            yield [Finding("pool", Level.WARNING, message, "Run this again once the pool answers.")]
            rooster = manager.check_rooster(
                advertised=()
            )  # This host's processes can still be seen.
            if rooster.level is not Level.OK:
                yield [rooster]
        yield await self._check_devices(progress, may_log_in=not secrets_error)

    def _check_settings(self, path: Path | None, secrets_error: str) -> list[Finding]:
        findings = list(settings_files.check(path, self._config.file, secrets_error))
        fix = "Use sudo, so that holds made by command are checked too."
        for note in self._session.notes:
            findings.append(Finding("state", Level.WARNING, f"{note}.", fix))
        return findings

    async def _check_collectors(self) -> list[Finding]:
        answers, failures = await self._pool.call(Worker.check_collectors)
        self._collector_answers = bool(answers)
        self._has_full_token = any("NEGOTIATOR" in answer.rights for answer in answers.values())
        inventory = self._config.inventory
        rules = [inventory.default_rules(), *(host.rules for host in inventory.listed().values())]
        findings: list[Finding] = []
        for host, answer in sorted((answers | failures).items()):
            findings += manager.check_collector(
                host,
                answer,
                rules,
                keeps_an_ad=self._config.settings.advertise,
                has_two_managers=self._config.follows_negotiator,
            )
        return findings

    async def _check_daemons(self) -> list[Finding]:
        pool_view = await self._session.query_pool()
        daemons = self._daemons = await self._pool.call(Worker.read_daemons)
        return [
            *manager.check_schedds(daemons, pool_view.silent),
            manager.check_rooster(daemons.roosters),
            manager.check_rank(daemons),
            *manager.check_hold_list(daemons),
            *manager.check_right_to_reschedule(daemons),
            *manager.check_versions(daemons),
            *manager.check_packing(self._pool_state.policy.planning),
        ]

    async def _check_nodes(self, daemons: Daemons) -> list[Finding]:
        pool_state = self._pool_state
        bypassed = await self._pool.call(Worker.bypassed_gates)
        snapshot = await self._pool.call(Worker.last_snapshot, {})
        slots = snapshot.machines
        addresses = nodes.to_be_ordered(pool_state)
        sample = dict(islice(addresses.items(), nodes.MAX_ASKED))
        answers = await self._pool.call(Worker.check_startds, sample)
        return [
            *nodes.check_macs(pool_state),
            *nodes.check_wake_on_lan(pool_state),
            *await nodes.check_packet_routes(pool_state, self._config.hosts(pool_state.roster())),
            *nodes.check_power_downs(pool_state, bool(self._session.source.running)),
            *nodes.check_drop_in(pool_state, slots, bypassed),
            *nodes.check_old_drop_ins(slots),
            *nodes.check_conflicts(pool_state),
            *nodes.check_constraints(pool_state),
            *nodes.check_holds(pool_state, slots),
            *nodes.check_stay_awake(pool_state),
            *surplus.check(pool_state, snapshot, daemons),
            *nodes.check_rights(pool_state, answers, len(addresses), self._has_full_token),
        ]

    async def _check_policy(self) -> list[Finding]:
        return policy.examine(await self._pool.call(Worker.read_policy))

    async def _check_devices(self, progress: devices.Progress, may_log_in: bool) -> list[Finding]:
        known = self._pool_state.roster()
        not_in_pool = self._config.inventory.not_in_pool(known)
        machines = self._config.all_hosts(known)
        # Unless the pool was read, any machine may be in it.
        outsiders = frozenset(not_in_pool if self._daemons else ())
        ours = {name: host for name, host in machines.items() if name not in outsiders}
        findings = list(devices.check_problems(ours))
        if may_log_in:
            async with aclosing(PowerDispatcher()) as power:
                broker = self._config.settings.mqtt
                outcomes = await devices.log_in(power, machines, broker, progress)
                findings += devices.check_logins(outcomes, outsiders)
                findings += await devices.check_relays(power, machines)
                findings += devices.check_reset_types(machines, outcomes)
                findings += await devices.check_owners(power, machines, outcomes)
        return findings
