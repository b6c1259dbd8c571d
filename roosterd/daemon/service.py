"""`roosterd run`: the cycles, with the lock, the control socket, signals and reload around them."""

import asyncio
import gc
import signal
import sys
import time
from collections.abc import Collection, Mapping, Sequence
from contextlib import AsyncExitStack, aclosing, closing, suppress
from dataclasses import replace
from importlib.metadata import version
from pathlib import Path

from roosterd.condor.client import CondorPool
from roosterd.control import handlers, replies, server
from roosterd.control.handlers import Request
from roosterd.control.replies import Json
from roosterd.core.enums import EventKind
from roosterd.core.lifecycle.state import PoolState
from roosterd.core.policy import Policy
from roosterd.daemon import sd_notify
from roosterd.engine.clock import SystemClock
from roosterd.engine.cycles import Cycles
from roosterd.engine.engine import Engine, PolicyFor
from roosterd.errors import ConfigError, RequestError, StoreError
from roosterd.power.dispatcher import PowerDispatcher
from roosterd.process import in_thread
from roosterd.settings import load
from roosterd.settings.config import Change, Config
from roosterd.store.database import Override, Store
from roosterd.store.lock import locked
from roosterd.telemetry import logs
from roosterd.telemetry.logs import log
from roosterd.telemetry.telemetry import Telemetry

_BETWEEN_RELOADS = 1.0


async def run(path: Path | None, dry_run: bool) -> None:
    stop, hangup = asyncio.Event(), asyncio.Event()
    loop = asyncio.get_running_loop()
    # Not the loop's own handler, whose removal would leave a moment in which SIGHUP kills.
    signal.signal(signal.SIGHUP, lambda *_: loop.call_soon_threadsafe(hangup.set))
    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGQUIT):  # condor_master sends the last
        loop.add_signal_handler(number, stop.set)
    try:
        await _serve(path, dry_run, stop, hangup)
    finally:
        signal.signal(signal.SIGHUP, signal.SIG_IGN)


async def _serve(
    path: Path | None, dry_run: bool, stop: asyncio.Event, hangup: asyncio.Event
) -> None:
    config = load.load(path)  # first, so that a mistake in it leaves no directory behind
    state_dir = config.settings.state_dir
    async with AsyncExitStack() as stack:
        stack.enter_context(locked(state_dir))
        store = stack.enter_context(closing(Store(state_dir, copy=dry_run)))
        if overrides := store.override_values():
            config = load.load(path, overrides)
        service = _Service(path, config, store, dry_run)
        for part in (service.pool, service.power, service.telemetry):
            await stack.enter_async_context(aclosing(part))
        await service.telemetry.configure(config.settings)
        await stack.enter_async_context(server.serving(state_dir, service.handle))
        log.info("started", version=version("roosterd"), config=str(config.file), dry_run=dry_run)
        _keep_the_loop_responsive()
        async with asyncio.TaskGroup() as group:
            work = (service.cycles.run(), service.reload_on(hangup), service.report_to_systemd())
            tasks = [group.create_task(each) for each in work]
            await stop.wait()
            sd_notify.notify("STOPPING=1")
            for task in tasks:
                task.cancel()
    log.info("stopped")


def _keep_the_loop_responsive() -> None:
    """A full collection among a large pool's short-lived records would stop every thread."""
    gc.freeze()
    gc.set_threshold(50_000, 20, 100)
    sys.setswitchinterval(0.001)


class _Service:
    def __init__(self, path: Path | None, config: Config, store: Store, dry_run: bool) -> None:
        self._path, self._dry_run = path, dry_run
        logs.configure(config.settings.log.level, config.settings.log.format)
        engine = Engine(store, self._policy_for(config), SystemClock())
        self.pool = CondorPool(engine.pool_state.policy.planning, config.settings.pool.timeout)
        self.power = PowerDispatcher()
        self.telemetry = Telemetry(
            lambda: self.cycles.engine_thread.run(replies.readings),
            lambda: self.cycles.check_health(),
            dry_run,
        )
        self.cycles: Cycles = Cycles(engine, self.pool, self.power, config, self.telemetry.publish)
        self._engine_thread = self.cycles.engine_thread
        self._reloading = asyncio.Lock()

    def _policy_for(self, config: Config) -> PolicyFor:
        def policy(names: Collection[str]) -> Policy:
            return replace(config.policy(names), dry_run=self._dry_run)

        return policy

    async def handle(self, request: Request, by: str) -> Json:
        config = self.cycles.config
        match request.command:
            case "reload" | "set" | "unset":
                return await self._reconfigure(request, by)
            case "config":
                overrides = await self._engine_thread.run(lambda engine: engine.store.overrides())
                return replies.settings(config, overrides)
            case command if self._dry_run and command not in handlers.READING:
                raise RequestError(
                    f"roosterd runs with --dry-run; restart it without, then {command}"
                )
        if patterns := request.hosts:  # a vast range must not keep the engine from the cycles
            await self.cycles.first_look()
            known = await self._engine_thread.run(lambda engine: list(engine.pool_state.machines))
            names = await in_thread(lambda: handlers.resolved(config, known, patterns))
            request = request.model_copy(update={"hosts": names})
        reply = await self._engine_thread.run(
            lambda engine: handlers.answer(engine, config, request, by)
        )
        if request.command == "status":
            reply |= {"running": True, "troubles": self.cycles.conditions.current()}
        elif request.command not in handlers.READING:
            self.cycles.hurry()
        return reply

    async def reload_on(self, hangup: asyncio.Event) -> None:
        """A storm of signals makes one reload a second, and the last one sees the last edit."""
        while await hangup.wait():
            hangup.clear()
            with suppress(RequestError, StoreError):
                await self._reconfigure(Request(command="reload"), "SIGHUP")
            await asyncio.sleep(_BETWEEN_RELOADS)

    async def _reconfigure(self, request: Request, by: str) -> Json:
        async with self._reloading:
            overrides = await self._engine_thread.run(lambda engine: engine.store.overrides())
            if request.command == "set":
                overrides[request.key] = Override(request.value, by, time.time())
            elif request.command == "unset" and not overrides.pop(request.key, None):
                raise RequestError(f"{request.key} was not set with `roosterd config set`", 2)
            config = await self._load(overrides, request.command == "reload")
            changes = await asyncio.to_thread(config.changes_from, self.cycles.config)

            def switch_over(engine: Engine) -> None:
                if request.command != "reload":
                    engine.store.set_override(request.key, overrides.get(request.key))
                engine.reconfigure(self._policy_for(config))
                self.cycles.config = config

            await self._engine_thread.run(switch_over)
            settings = config.settings
            logs.configure(settings.log.level, settings.log.format)
            self.pool.configure(config.policy(()).planning, settings.pool.timeout)
            self.cycles.health.reload_failed = False
            self.cycles.conditions.report("reload_failed", {})
            log.info("reloaded", by=by, changes=len(changes))
            await self._engine_thread.decide(
                lambda pool_state: _record(pool_state, request.command, by, changes)
            )
            self.cycles.hurry()
            return {"changes": [change._asdict() for change in changes]}

    async def _load(self, overrides: Mapping[str, Override], from_files: bool) -> Config:
        try:
            values = {key: override.value for key, override in overrides.items()}
            config = await asyncio.to_thread(load.load, self._path, values)
            await self.telemetry.configure(config.settings)
        except ConfigError as error:
            message = f"{error}\nThe old settings stay in force."
            if from_files:
                self.cycles.health.reload_failed = True
                self.cycles.conditions.report("reload_failed", {"settings": message})
            raise RequestError(message, 2) from None
        return config

    async def report_to_systemd(self) -> None:
        sd_notify.notify("READY=1")
        while True:
            states = await self._engine_thread.run(replies.summary)
            conditions = "".join(
                f"; {each['kind']}" for each in self.cycles.conditions.current()[:3]
            )
            alive = ["WATCHDOG=1"] if self.cycles.check_health().turning else []
            sd_notify.notify(f"STATUS={states}{conditions}", *alive)
            await asyncio.sleep(sd_notify.watchdog_period())


def _record(pool_state: PoolState, command: str, by: str, changes: Sequence[Change]) -> None:
    for change in changes:
        pool_state.record(EventKind.CONFIGURED, None, command, None, by=by, **change._asdict())
