"""Puts new settings in force in the running daemon: all of them, or none."""

import asyncio
import time
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from roosterd.condor.client import CondorPool
from roosterd.control.replies.settings import ChangeReport, ChangesReply, ConfigCheckReply
from roosterd.control.requests import (
    ReloadRequest,
    SetRequest,
    SettingsChange,
    UnsetRequest,
    not_overridden,
)
from roosterd.core.enums.events import EventKind
from roosterd.core.lifecycle.state import PoolState
from roosterd.engine.cycles import Cycles
from roosterd.engine.engine import Engine
from roosterd.errors import ConfigError, RequestError, StoreError
from roosterd.settings import load, service_check
from roosterd.settings.config import Config
from roosterd.store.database import Override
from roosterd.telemetry import logs
from roosterd.telemetry.logs import log
from roosterd.telemetry.telemetry import Telemetry

_BETWEEN_RELOADS = 1.0


class Reloader:
    def __init__(
        self,
        path: Path | None,
        config: Config,
        dry_run: bool,
        cycles: Cycles,
        pool: CondorPool,
        telemetry: Telemetry,
    ) -> None:
        self.config = config  # These settings are in force.
        self._path = path
        self._dry_run = dry_run
        self._cycles = cycles
        self._pool = pool
        self._telemetry = telemetry
        self._engine_thread = cycles.engine_thread
        self._reloading = asyncio.Lock()

    async def watch(self, hangup: asyncio.Event) -> None:
        """Reloads on SIGHUP. Many signals make one reload a second, and one after the last."""
        while await hangup.wait():
            hangup.clear()
            with suppress(RequestError, StoreError):
                await self.reload(ReloadRequest(), "SIGHUP")
            await asyncio.sleep(_BETWEEN_RELOADS)

    async def reload(self, request: SettingsChange, by: str) -> ChangesReply:
        """Carries out a `reload`, a `set` or an `unset`."""
        async with self._reloading:
            overrides = await self._engine_thread.run(lambda engine: engine.store.overrides())
            if isinstance(request, SetRequest):
                overrides[request.key] = Override(request.value, by, time.time())
            elif isinstance(request, UnsetRequest):
                if request.key not in overrides:
                    raise not_overridden(request.key)
                del overrides[request.key]
            config = await self._load(overrides, from_files=isinstance(request, ReloadRequest))
            changes = [
                ChangeReport(change.key, change.old, change.new, needs_restart=change.needs_restart)
                for change in await asyncio.to_thread(config.changes_from, self.config)
            ]

            def switch_over(engine: Engine) -> None:
                if isinstance(request, SetRequest | UnsetRequest):
                    engine.store.set_override(request.key, overrides.get(request.key))
                engine.reconfigure(config.policy_for(self._dry_run))
                self.config = config

            def record(pool: PoolState) -> None:
                for change in changes:
                    pool.record(
                        EventKind.CONFIGURED, None, request.command, None, by=by, **vars(change)
                    )

            await self._engine_thread.run(switch_over)
            settings = config.settings
            logs.configure(settings.log.level, settings.log.format)
            self._pool.configure(config.policy({}).planning, settings.policy.query_timeout)
            self._cycles.health.reload_failed = False
            self._cycles.conditions.report("reload_failed", {})
            log.info("reloaded", by=by, changes=len(changes))
            await self._engine_thread.decide(record)
            self._cycles.restart_timers()
            if not isinstance(request, ReloadRequest):
                return ChangesReply(changes)
        warnings = await asyncio.to_thread(service_check.warnings_for_a_reload, config)
        for warning in warnings:
            log.warning("settings_not_usable", message=warning)
        return ChangesReply(changes, warnings)

    async def check(self) -> ConfigCheckReply:
        """Says what a reload would meet, and changes nothing."""
        overrides = await self._engine_thread.run(lambda engine: engine.store.override_values())
        found = await asyncio.to_thread(service_check.check, self._path, overrides)
        return ConfigCheckReply(str(self.config.file or load.DEFAULT_FILE), *found)

    async def _load(self, overrides: Mapping[str, Override], from_files: bool) -> Config:
        try:
            values = {key: override.value for key, override in overrides.items()}
            config = await asyncio.to_thread(load.load, self._path, values)
            await self._telemetry.configure(config.settings)
        except ConfigError as error:
            message = f"{error}\nThe old settings stay in force."
            if from_files:
                self._cycles.health.reload_failed = True
                self._cycles.conditions.report("reload_failed", {"settings": message})
            raise RequestError(message, 2) from None
        return config
