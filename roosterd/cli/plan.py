"""`roosterd plan`."""

import gc
from pathlib import Path

from roosterd.cli import common, status
from roosterd.cli.common import ConfigOption, Json, JsonOption, counted
from roosterd.explain import messages


def plan(as_json: JsonOption = False, config: ConfigOption = None) -> None:
    """Show which machines the idle jobs need. Needs no daemon, and changes nothing."""
    import asyncio

    gc.disable()  # a short life, in which nearly all that is made stays in use
    report = asyncio.run(_report(config))
    if as_json:
        common.print_json(report)
        return
    for note in report["notes"]:
        common.complain(note, "yellow")
    common.say(f"Idle jobs: {status.idle_jobs(report['idle_jobs'])}")
    if not report["wake"]:
        common.say("No machine needs waking.", "bold")
        return
    common.say(f"{counted(len(report['wake']), 'machine')} to wake:", "bold")
    rows = [
        (
            wake["name"],
            status.jobs_by_user(wake["jobs"]) or messages.CAUSES[wake["cause"]],
            f"later: {messages.LIMITS[wake['waits_for']]}" if wake["waits_for"] else "now",
        )
        for wake in report["wake"]
    ]
    common.print_table(("MACHINE", "FOR", "WHEN"), rows)


async def _report(config: Path | None) -> Json:
    from roosterd.control import replies
    from roosterd.engine.session import read_only_session

    async with read_only_session(config) as session:
        await session.query_pool()
        _, result = await session.plan()
        return replies.plan(session.engine.pool_state, result) | {"notes": session.notes}
