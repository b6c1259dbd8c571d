"""`roosterd plan`: plans once, and prints the wakes."""

import gc
from pathlib import Path

from roosterd.cli import output
from roosterd.cli.options import ConfigOption, JsonOption
from roosterd.control.replies.pool import PlanReport
from roosterd.explain.formatting import counted, jobs_by_reason, jobs_by_user
from roosterd.explain.messages.wakes import CAUSE, LIMIT


def plan(as_json: JsonOption = False, config: ConfigOption = None) -> None:
    """Show which machines the idle jobs need.

    It needs no daemon, and changes nothing.
    """
    gc.disable()  # The process is short-lived, and nearly all that it makes stays in use.

    import asyncio

    from roosterd.condor.worker_processes import early_worker

    with early_worker():
        asyncio.run(_plan_and_print(config, as_json))
    gc.freeze()  # Python would otherwise search all those objects for garbage as it exits.


async def _plan_and_print(config: Path | None, as_json: bool) -> None:
    """Prints the report, because `asyncio.run` would spend time on the `repr` of a returned one."""
    from roosterd.control.reports.pool import plan_report
    from roosterd.state.session import open_session

    async with open_session(config, own_settings=config is not None) as session:
        await session.query_pool()
        _, result = await session.plan()
    report = plan_report(session.engine.pool_state, result, session.notes)
    if as_json:
        output.print_json(report)
    else:
        _print(report)


def _print(report: PlanReport) -> None:
    for note in report.notes:
        output.complain(note, "yellow")
    output.say(f"Idle jobs: {jobs_by_reason(report.idle_jobs)}")
    if not report.wake:
        output.say("No machine needs waking.", "bold")
        return
    output.say(f"{counted(len(report.wake), 'machine')} to wake:", "bold")
    rows = [
        (
            wake.name,
            jobs_by_user(wake.jobs) or CAUSE[wake.cause].text,
            f"later: {LIMIT[wake.waits_for].text}" if wake.waits_for else "now",
        )
        for wake in report.wake
    ]
    output.print_table(("MACHINE", "FOR", "WHEN"), rows)
