"""Runs every check. One that cannot be made is a finding, and never stops the others."""

from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AsyncExitStack
from itertools import islice
from pathlib import Path

from roosterd.daemon.rehearsal import Rehearsal, rehearsal
from roosterd.doctor import devices, manager, nodes
from roosterd.doctor.finding import Finding, Level
from roosterd.pool.diagnostics import Collector, Daemons
from roosterd.pool.errors import PoolError
from roosterd.settings.errors import ConfigError

_NODE_TIMEOUT = 10.0


async def examine(path: Path | None, progress: devices.Progress) -> AsyncIterator[list[Finding]]:
    """Findings as they are made. Raises ConfigError only if the settings are of no use at all."""
    async with AsyncExitStack() as stack:
        try:
            trial, unread = await stack.enter_async_context(rehearsal(path, secrets=True)), ""
        except ConfigError as error:
            trial, unread = await stack.enter_async_context(rehearsal(path)), str(error)
        checkup = _Checkup(trial)
        yield checkup.settings(unread)
        yield await _attempt("collector", checkup.collectors)
        if checkup.reachable:
            yield await _attempt("pool", checkup.survey)
        if checkup.surveyed:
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
    def __init__(self, trial: Rehearsal) -> None:
        self._trial, self._config, self._ask = trial, trial.config, trial.pool.ask
        self._ledger, self._timeout = trial.engine.ledger, trial.config.settings.pool.timeout
        self.reachable = self.surveyed = False

    def settings(self, unread: str) -> list[Finding]:
        file = self._config.file or "No file"
        findings = [Finding("settings", Level.OK, f"{file}: the settings are valid.")]
        if unread:
            message = f"No BMC or plug is tried: {'; '.join(unread.splitlines())}."
            findings = [Finding("settings", Level.ERROR, message, "Correct that, or use sudo.")]
        fix = "Use sudo, so that holds made by command are checked too."
        return findings + [Finding("state", Level.WARNING, f"{n}.", fix) for n in self._trial.notes]

    async def collectors(self) -> list[Finding]:
        answers: dict[str, Collector | PoolError]
        answers = await self._ask("pool.diagnostics:ask_collectors", self._timeout)
        self.reachable = any(isinstance(answer, Collector) for answer in answers.values())
        inventory = self._config.inventory
        rules = [inventory.default_rules(), *(host.rules for host in inventory.listed().values())]
        return [
            finding
            for host, answer in sorted(answers.items())
            for finding in manager.check_collector(host, answer, rules)
        ]

    async def survey(self) -> list[Finding]:
        survey = await self._trial.survey()
        daemons: Daemons = await self._ask("pool.diagnostics:read_daemons", self._timeout)
        self.surveyed = True
        return [
            *manager.check_schedds(daemons, survey.silent),
            manager.check_rooster(daemons.roosters),
            manager.check_rank(daemons),
            *manager.check_versions(daemons),
        ]

    async def nodes(self) -> list[Finding]:
        ledger = self._ledger
        leaky = await self._ask("pool.diagnostics:leaky_gates")
        addresses = nodes.to_be_ordered(ledger)
        sample = dict(islice(addresses.items(), nodes.MOST_ASKED))
        timeout = min(self._timeout, _NODE_TIMEOUT)
        answers = await self._ask("pool.diagnostics:ask_nodes", sample, timeout, queries=9)
        return [
            *nodes.check_macs(ledger),
            *nodes.check_drop_in(ledger, leaky),
            *nodes.check_holds(ledger),
            *nodes.check_rights(ledger, answers, len(addresses)),
        ]

    async def policy(self) -> list[Finding]:
        return list(await self._ask("doctor.policy:check_policy"))

    async def devices(self, progress: devices.Progress | None) -> list[Finding]:
        known = list(self._ledger.machines)
        beyond = self._config.inventory.beyond(known)
        machines = self._config.hosts([*known, *beyond])
        outsiders = frozenset(beyond if self.surveyed else ())
        ours = {name: host for name, host in machines.items() if name not in outsiders}
        findings = list(devices.check_problems(ours))
        if progress:
            outcomes = await devices.log_in(machines, self._config.settings.mqtt, progress)
            findings += devices.check_logins(outcomes, outsiders)
        return findings
