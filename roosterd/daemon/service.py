"""The parts of the running daemon, and its answers to the control socket."""

import asyncio
from dataclasses import replace
from pathlib import Path
from typing import Any

from roosterd.condor.client import CondorPool
from roosterd.control import handlers
from roosterd.control.chosen_machines import states_of
from roosterd.control.context import RequestContext
from roosterd.control.replies.pool import Overview, StateReply, StatusReply, TroubleReport
from roosterd.control.replies.totals import TotalsReply
from roosterd.control.requests import (
    ConfigCheckRequest,
    Request,
    SetRequest,
    SettingsChange,
    StateRequest,
)
from roosterd.core.actions import LastCheck, PowerRequest, PowerResult
from roosterd.core.policy import Roster
from roosterd.core.privacy import public
from roosterd.daemon import sd_notify
from roosterd.daemon.advertiser import Advertiser
from roosterd.daemon.failover import Failover
from roosterd.daemon.hold_publisher import HoldPublisher
from roosterd.daemon.readings import readings, summary
from roosterd.daemon.reload import Reloader
from roosterd.engine.clock import SystemClock
from roosterd.engine.cycles import Cycles
from roosterd.engine.engine import Engine
from roosterd.errors import RequestError
from roosterd.power.dispatcher import PowerDispatcher
from roosterd.process import in_thread
from roosterd.settings.config import Config
from roosterd.state import image
from roosterd.state.image import Image
from roosterd.store.database import Store
from roosterd.telemetry import log_stream
from roosterd.telemetry.telemetry import Telemetry

_TROUBLES_IN_THE_STATUS_LINE = 3
_LOG_UNREAD = "nothing reads standard error, so lines are dropped; all else goes on"


class Service:
    """Joins the engine and its cycles to the pool, the devices, telemetry and the standby."""

    def __init__(
        self, path: Path | None, config: Config, store: Store, dry_run_remedy: str
    ) -> None:
        """With a `dry_run_remedy`, which says how to end it, the service makes a dry run."""
        self._dry_run_remedy = dry_run_remedy
        self._dry_run = dry_run = bool(dry_run_remedy)
        self.engine = Engine(store, config.policy_for(dry_run), SystemClock())
        self.pool = CondorPool(
            self.engine.pool_state.policy.planning, config.settings.policy.query_timeout
        )
        self.power = PowerDispatcher()
        follows = config.follows_negotiator and not dry_run
        self.telemetry = Telemetry(
            lambda: self.cycles.engine_thread.run(readings),
            lambda: self.cycles.check_health(),
            dry_run,
            shared_name=f"pool of {config.role.collectors}" if follows else "",
        )
        self.cycles: Cycles = Cycles(
            self.engine, self.pool, self._switch_power, self.telemetry.publish
        )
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

    def _complete_overview(self, overview: Overview) -> None:
        """Fills in the fields of a status that the engine does not know."""
        troubles = self.cycles.conditions.current()
        overview.troubles = [TroubleReport(**trouble) for trouble in troubles]
        overview.hold_list_in_force = self.hold_publisher.in_force

    async def _take_image(self, most_ad_bytes: int | None = None) -> Image:
        taken = await self._engine_thread.run(lambda engine: image.take(engine, most_ad_bytes))
        return self._completed(taken)

    def take_last_image(self, most_ad_bytes: int) -> Image:
        """Takes an image on the caller's thread, once the engine's has ended."""
        return self._completed(image.take(self.engine, most_ad_bytes))

    def _completed(self, taken: Image) -> Image:
        self._complete_overview(taken.overview)
        return replace(
            taken,
            is_active=self.failover.is_active(),
            dry_run_remedy=self._dry_run_remedy,
            memory=self.pool.planner_memory,
        )

    async def _switch_power(
        self, names: Roster, request: PowerRequest, ad: str, last_check: LastCheck
    ) -> PowerResult:
        return await self.power.request(
            lambda: self.reloader.config, names, request, ad, last_check
        )

    async def handle(self, request: Request[Any], by: str) -> object:
        """Answers a request. `by` names the administrator, and is empty for any other user."""
        if self._dry_run and isinstance(request, SetRequest) and request.key == "dry_run":
            raise RequestError(f"`config set` cannot end a dry run. {self._dry_run_remedy}", 2)
        if isinstance(request, SettingsChange):
            return await self.reloader.reload(request, by)
        if isinstance(request, ConfigCheckRequest):
            return await self.reloader.check()
        if isinstance(request, StateRequest):
            taken = await self._take_image()
            lines = await in_thread(lambda: image.to_lines(taken if by else public(taken)))
            return StateReply(lines)
        if request.changes_nothing:
            return self._with_own_fields(await self._answer(request, by))
        self._refuse_unless_active()
        reply = await self._answer(request, by)
        self.cycles.request_rooster_pass()
        await asyncio.gather(self.hold_publisher.catch_up(), self.advertiser.catch_up())
        return reply

    def _refuse_unless_active(self) -> None:
        if self._dry_run:
            raise RequestError(
                f"roosterd is in a dry run, and takes no order. {self._dry_run_remedy}"
            )
        if not self.failover.is_active():
            where = self.failover.active_host or "the host whose negotiator runs"
            raise RequestError(f"this roosterd is the standby; give the command on {where}")

    async def _answer(self, request: Request[Any], by: str) -> object:
        config = self.reloader.config
        names = None
        if (hosts := request.hosts) is not None:
            await self.cycles.wait_for_first_query()
            known = await self._engine_thread.run(
                lambda engine: states_of(engine.pool_state, hosts)
            )
            # A vast range is expanded off the engine's thread, which the cycles need.
            names = await in_thread(lambda: handlers.names_in(request, config, known))
        return await self._engine_thread.run(
            lambda engine: handlers.answer(RequestContext(engine, config, names, by), request)
        )

    def _with_own_fields(self, reply: object) -> object:
        if isinstance(reply, StatusReply | TotalsReply):
            reply.running = True
        if isinstance(reply, StatusReply):
            self._complete_overview(reply)
            reply.standby = None if self.failover.is_active() else self.failover.active_host
        return reply

    async def report_to_systemd(self) -> None:
        """Keeps the unit's status line current, and its watchdog quiet while the cycles run."""
        sd_notify.notify("READY=1")
        while True:
            unread = {"log": _LOG_UNREAD} if log_stream.stream.is_full else {}
            self.cycles.conditions.report("log_blocked", unread)
            line = await self._engine_thread.run(summary)
            if not self.failover.is_active():
                line = f"standby: {line}"
            for trouble in self.cycles.conditions.current()[:_TROUBLES_IN_THE_STATUS_LINE]:
                line += f"; {trouble['kind']}"
            alive = ["WATCHDOG=1"] if self.cycles.check_health().no_cycle_stalled else []
            sd_notify.notify(f"STATUS={line}", *alive)
            await asyncio.sleep(sd_notify.watchdog_period())
