"""`roosterd run`: runs the cycles, with the lock, the control socket and signals around them."""

import asyncio
import gc
import os
import signal
import sys
import time
from collections.abc import Collection
from contextlib import AsyncExitStack, aclosing, closing
from dataclasses import replace
from pathlib import Path

from roosterd.condor.client import CondorPool
from roosterd.control import handlers, reports, server
from roosterd.control.chosen_machines import states_of
from roosterd.control.replies import Reply, StateReply
from roosterd.control.requests import READING, RELEASE, ControlCommand
from roosterd.control.validation import ValidRequest
from roosterd.core.actions import LastCheck, PowerRequest, PowerResult
from roosterd.core.privacy import public
from roosterd.daemon import sd_notify
from roosterd.daemon.advertiser import Advertiser
from roosterd.daemon.failover import Failover
from roosterd.daemon.hold_publisher import HoldPublisher
from roosterd.daemon.reload import Reloader
from roosterd.engine.clock import SystemClock
from roosterd.engine.cycles import Cycles
from roosterd.engine.engine import Engine
from roosterd.errors import RequestError, printable
from roosterd.explain.dry_run_text import dry_run_lines
from roosterd.files import DEFAULT_STATE_DIR
from roosterd.inventory.hostlist import fold
from roosterd.power.dispatcher import PowerDispatcher
from roosterd.process import in_thread
from roosterd.settings import load
from roosterd.settings.config import Config
from roosterd.state import image
from roosterd.state.image import Image
from roosterd.store import upgrade_copies
from roosterd.store.database import FILE_NAME, Store
from roosterd.store.lock import locked
from roosterd.telemetry import log_stream, logs
from roosterd.telemetry.logs import log
from roosterd.telemetry.telemetry import Telemetry

_LOG_UNREAD = "nothing reads standard error, so lines are dropped; all else goes on"
_STILL_DRAINED = (
    "these machines take no jobs until roosterd runs again, or `roosterd release --all-marks` does"
)


async def run(path: Path | None, dry_run: bool) -> None:
    stop, hangup = asyncio.Event(), asyncio.Event()
    loop = asyncio.get_running_loop()
    # SIGHUP does not use the loop's own handler, whose removal leaves a moment in which it kills.
    signal.signal(signal.SIGHUP, lambda *_: loop.call_soon_threadsafe(hangup.set))
    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGQUIT):  # condor_master sends SIGQUIT.
        loop.add_signal_handler(number, stop.set)
    try:
        await _serve(path, dry_run, stop, hangup)
    finally:
        signal.signal(signal.SIGHUP, signal.SIG_IGN)


async def _serve(
    path: Path | None, dry_run: bool, stop: asyncio.Event, hangup: asyncio.Event
) -> None:
    # The settings are read first, so that a mistake in them leaves no directory behind.
    config = load.load(path)
    state_dir, dry_run = config.settings.state_dir, dry_run or config.settings.dry_run
    # Anyone may make a dry run, so one leaves the service's directory to the service.
    is_a_guest = dry_run and state_dir == DEFAULT_STATE_DIR and not _is_ours(state_dir)
    async with AsyncExitStack() as stack:
        if not is_a_guest:
            stack.enter_context(locked(state_dir))
        store = stack.enter_context(closing(Store(None if is_a_guest else state_dir, copy=dry_run)))
        if overrides := store.override_values():
            config = load.load(path, overrides)
        service = _Service(path, config, store, dry_run)
        for part in (service.pool, service.power, service.telemetry):
            await stack.enter_async_context(aclosing(part))
        await service.telemetry.configure(config.settings)
        if not is_a_guest:
            await stack.enter_async_context(server.serving(state_dir, service.handle))
        if dry_run:
            await stack.enter_async_context(server.serving_a_dry_run(service.handle))
        log.info("started", version=RELEASE, config=str(config.file), dry_run=dry_run)
        for copy in upgrade_copies.find(state_dir / FILE_NAME):
            log.info("upgrade_copy", path=str(copy.path), schema=copy.schema)
        _keep_the_loop_responsive()
        async with asyncio.TaskGroup() as group:
            work = (
                service.cycles.run(),
                service.reloader.watch(hangup),
                service.report_to_systemd(),
                service.advertiser.run(),
                service.failover.run(),
                service.hold_publisher.run(),
            )
            tasks = [group.create_task(each) for each in work]
            await stop.wait()
            sd_notify.notify("STOPPING=1")
            for task in tasks:
                task.cancel()
        await service.advertiser.say_that_it_stops(service.take_last_image)
        if names := [m.name for m in service.engine.pool_state.pending() if m.is_going_down]:
            log.warning("power_down_unfinished", machines=fold(names), message=_STILL_DRAINED)
        if trial := reports.dry_run(service.engine):
            log.info("trial_summary", **trial)
            print(*map(printable, dry_run_lines(trial, time.time())), sep="\n", flush=True)
    log.info("stopped")


def _is_ours(directory: Path) -> bool:
    return directory.exists() and directory.stat().st_uid == os.geteuid()


def _keep_the_loop_responsive() -> None:
    """A full garbage collection of a large pool's short-lived records would stop every thread."""
    gc.freeze()
    gc.set_threshold(50_000, 20, 100)
    sys.setswitchinterval(0.001)


class _Service:
    def __init__(self, path: Path | None, config: Config, store: Store, dry_run: bool) -> None:
        self._dry_run = dry_run
        logs.configure(config.settings.log.level, config.settings.log.format)
        self.engine = engine = Engine(store, config.policy_for(dry_run), SystemClock())
        self.pool = CondorPool(
            engine.pool_state.policy.planning, config.settings.policy.query_timeout
        )
        self.power = PowerDispatcher()
        follows = config.follows_negotiator and not dry_run
        self.telemetry = Telemetry(
            lambda: self.cycles.engine_thread.run(reports.readings),
            lambda: self.cycles.check_health(),
            dry_run,
            shared_name=f"pool of {config.role.collectors}" if follows else "",
        )
        self.cycles: Cycles = Cycles(engine, self.pool, self._switch_power, self.telemetry.publish)
        self._engine_thread = self.cycles.engine_thread
        self.reloader = Reloader(path, config, dry_run, self.cycles, self.pool, self.telemetry)
        self.failover = Failover(self.pool, self.cycles, follows, self.telemetry.set_active)
        self.advertiser = Advertiser(
            self.pool, self.cycles, self.failover, self._take_image, self._keeps_an_ad
        )
        state_dir = config.settings.state_dir
        self.hold_publisher = HoldPublisher(self.pool, self.cycles, state_dir, dry_run)

    def _keeps_an_ad(self) -> bool:
        return self.reloader.config.settings.advertise and not self._dry_run

    def _own_status(self) -> dict[str, object]:
        """Returns the fields of a status that the engine does not know."""
        return {
            "troubles": self.cycles.conditions.current(),
            "hold_list_in_force": self.hold_publisher.in_force,
        }

    async def _take_image(self, most_ad_bytes: int | None = None) -> Image:
        taken = await self._engine_thread.run(lambda engine: image.take(engine, most_ad_bytes))
        return self._completed(taken)

    def take_last_image(self, most_ad_bytes: int) -> Image:
        """The engine's thread has ended by now, so this image is taken on the caller's."""
        return self._completed(image.take(self.engine, most_ad_bytes))

    def _completed(self, taken: Image) -> Image:
        return replace(
            taken,
            is_active=self.failover.is_active(),
            overview={**taken.overview, **self._own_status()},
            memory=self.pool.planner_memory,
        )

    async def _switch_power(
        self, names: Collection[str], request: PowerRequest, ad: str, last_check: LastCheck
    ) -> PowerResult:
        return await self.power.request(
            lambda: self.reloader.config, names, request, ad, last_check
        )

    async def handle(self, request: ValidRequest, by: str) -> Reply:
        config, command = self.reloader.config, request.command
        if command in (ControlCommand.RELOAD, ControlCommand.SET, ControlCommand.UNSET):
            return await self.reloader.reload(request, by)
        if command is ControlCommand.STATE:
            taken = await self._take_image()
            lines = await in_thread(lambda: image.to_lines(taken if by else public(taken)))
            return StateReply(image=lines)
        if self._dry_run and command not in READING:
            raise RequestError(
                f"roosterd runs as a trial; restart it without --dry-run or dry_run, then {command}"
            )
        if command not in READING and not self.failover.is_active():
            where = self.failover.active_host or "the host whose negotiator runs"
            raise RequestError(f"this roosterd is the standby; give the command on {where}")
        # A vast range is expanded off the engine's thread, which the cycles need.
        names = None
        if (hosts := request.hosts) is not None:
            await self.cycles.wait_for_first_query()
            known = await self._engine_thread.run(
                lambda engine: states_of(engine.pool_state, hosts)
            )
            names = await in_thread(lambda: handlers.names_in(request, config, known))
        reply = await self._engine_thread.run(
            lambda engine: handlers.answer(engine, config, request, names, by)
        )
        if command is ControlCommand.STATUS:
            standby = None if self.failover.is_active() else self.failover.active_host
            return {**reply, **self._own_status(), "running": True, "standby": standby}
        if command is ControlCommand.TOTALS:
            return {**reply, "running": True}
        if command not in READING:
            self.cycles.request_rooster_pass()
            await asyncio.gather(self.hold_publisher.catch_up(), self.advertiser.catch_up())
        return reply

    async def report_to_systemd(self) -> None:
        sd_notify.notify("READY=1")
        while True:
            unread = {"log": _LOG_UNREAD} if log_stream.stream.is_full else {}
            self.cycles.conditions.report("log_blocked", unread)
            states = await self._engine_thread.run(reports.summary)
            states = states if self.failover.is_active() else f"standby: {states}"
            conditions = "".join(
                f"; {each['kind']}" for each in self.cycles.conditions.current()[:3]
            )
            alive = ["WATCHDOG=1"] if self.cycles.check_health().no_cycle_stalled else []
            sd_notify.notify(f"STATUS={states}{conditions}", *alive)
            await asyncio.sleep(sd_notify.watchdog_period())
