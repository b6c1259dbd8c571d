"""`roosterd wake --check`: follows the checks, and ends with a table."""

from collections.abc import Mapping

from roosterd.cli import follow_machines, output
from roosterd.cli.follow_machines import Milestone
from roosterd.control.client import ControlClient
from roosterd.control.replies import MachineReport
from roosterd.core.enums.events import EventKind
from roosterd.core.enums.service import CommandResult
from roosterd.explain import messages
from roosterd.explain.formatting import duration
from roosterd.explain.timeline.event_text import phrase

UNDER_WAY = (CommandResult.QUEUED, CommandResult.ALREADY_WAKING)
_ENDS = (EventKind.UP, EventKind.FAILED, EventKind.WITHDRAWN)


def follow(
    daemon: ControlClient, results: Mapping[str, CommandResult], after_id: int
) -> dict[str, Milestone]:
    """Returns how the check of each machine that was woken ended."""
    rows: dict[str, tuple[str, ...]] = {}
    for name, result in results.items():
        message = messages.COMMAND_RESULT[result]
        rows[name] = name, "not checked", "", "", message.text or message.label

    def checked(machine: MachineReport, _: ControlClient) -> Milestone:
        """A machine may be asleep again before the next look, so its events decide."""
        name = machine["name"]
        is_under_way = machine["wake"] or machine["warm_up"]
        events = () if is_under_way else daemon.events([name], after_id=after_id)
        if not (ends := [event for event in events if event["kind"] in _ENDS]):
            return follow_machines.woken(machine, daemon)
        # A machine may join the pool, and still fail its wake by never getting ready.
        end = [event for event in ends if event["wake_id"] == ends[0]["wake_id"]][-1]
        came_up, detail = end["kind"] == EventKind.UP, end["detail"]
        took = duration(detail["seconds"]) if "seconds" in detail else ""
        verdict = {EventKind.UP: "ok", EventKind.FAILED: "FAILED"}.get(end["kind"], "not checked")
        why = "" if came_up else phrase(end["reason"])
        row = name, verdict, took, detail.get("method") or "", why
        rows[name if name in rows else name.partition(".")[0]] = row
        return Milestone("up" if came_up else f"did not come up: {why}", came_up)

    woken = [name for name, result in results.items() if result in UNDER_WAY]
    ends = follow_machines.follow(daemon, woken, checked)
    output.print_table(("MACHINE", "RESULT", "BOOT", "METHOD", "CAUSE"), rows.values())
    return ends
