"""`roosterd run`: runs the cycles, with the lock, the control socket and signals around them."""

import asyncio
import gc
import os
import signal
import sys
import time
from contextlib import AsyncExitStack, aclosing, closing
from dataclasses import asdict
from pathlib import Path

from roosterd.control import server
from roosterd.control.reports.pool import dry_run_report
from roosterd.control.requests import RELEASE
from roosterd.daemon import sd_notify
from roosterd.daemon.service import Service
from roosterd.engine.engine import Engine
from roosterd.errors import printable
from roosterd.explain.dry_run_text import dry_run_lines
from roosterd.files import DEFAULT_STATE_DIR
from roosterd.install.dry_run_remedy import dry_run_remedy
from roosterd.inventory.hostlist import fold
from roosterd.settings import load
from roosterd.store import upgrade_copies
from roosterd.store.database import FILE_NAME, Store
from roosterd.store.lock import locked
from roosterd.telemetry import logs
from roosterd.telemetry.logs import log

_STILL_DRAINED = (
    "these machines take no jobs until roosterd runs again, or `roosterd release --all-marks` does"
)


async def run(path: Path | None, dry_run: bool) -> None:
    """Runs the daemon until a signal stops it."""
    stop = asyncio.Event()
    hangup = asyncio.Event()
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
    path: Path | None, dry_run_flag: bool, stop: asyncio.Event, hangup: asyncio.Event
) -> None:
    # The settings are read first, so that a mistake in them leaves no directory behind.
    config = load.load(path)
    state_dir = config.settings.state_dir
    dry_run = dry_run_flag or config.settings.dry_run
    # Anyone may make a dry run, so one leaves the service's directory to the service.
    leaves_directory_alone = dry_run and state_dir == DEFAULT_STATE_DIR and not _is_ours(state_dir)
    async with AsyncExitStack() as stack:
        if not leaves_directory_alone:
            stack.enter_context(locked(state_dir))
        directory = None if leaves_directory_alone else state_dir
        store = stack.enter_context(closing(Store(directory, copy=dry_run)))
        if overrides := store.override_values():
            config = load.load(path, overrides)
        logs.configure(config.settings.log.level, config.settings.log.format)
        service = Service(path, config, store, dry_run_remedy(config, dry_run_flag))
        for part in (service.pool, service.power, service.telemetry):
            await stack.enter_async_context(aclosing(part))
        await service.telemetry.configure(config.settings)
        if not leaves_directory_alone:
            await stack.enter_async_context(server.serving(state_dir, service.handle))
        if dry_run:
            await stack.enter_async_context(server.serving_a_dry_run(service.handle))
        log.info("started", version=RELEASE, config=str(config.file), dry_run=dry_run)
        for copy in upgrade_copies.find(state_dir / FILE_NAME):
            log.info("upgrade_copy", path=str(copy.path), schema=copy.schema)
        _keep_the_loop_responsive()
        await _work_until(stop, service, hangup)
        await service.advertiser.say_that_it_stops(service.take_last_image)
        _say_what_is_left(service.engine)
    log.info("stopped")


async def _work_until(stop: asyncio.Event, service: Service, hangup: asyncio.Event) -> None:
    async with asyncio.TaskGroup() as group:
        tasks = [
            group.create_task(service.cycles.run()),
            group.create_task(service.reloader.watch(hangup)),
            group.create_task(service.report_to_systemd()),
            group.create_task(service.advertiser.run()),
            group.create_task(service.failover.run()),
            group.create_task(service.hold_publisher.run()),
        ]
        await stop.wait()
        sd_notify.notify("STOPPING=1")
        for task in tasks:
            task.cancel()


def _say_what_is_left(engine: Engine) -> None:
    """Names the machines that stay drained, and gives the score of a dry run."""
    pending = engine.pool_state.pending()
    if drained := [each.name for each in pending if each.is_going_down or each.has_idle_drain]:
        log.warning("power_down_unfinished", machines=fold(drained), message=_STILL_DRAINED)
    if score := dry_run_report(engine):
        log.info("trial_summary", **asdict(score))
        for line in dry_run_lines(score, time.time()):
            print(printable(line), flush=True)


def _is_ours(directory: Path) -> bool:
    return directory.exists() and directory.stat().st_uid == os.geteuid()


def _keep_the_loop_responsive() -> None:
    """Makes full garbage collections rare, since one of a large pool stops every thread."""
    gc.freeze()
    gc.set_threshold(50_000, 20, 100)
    sys.setswitchinterval(0.001)
