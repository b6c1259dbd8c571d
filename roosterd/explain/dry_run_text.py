"""The summary of a dry run."""

from collections.abc import Iterator

from roosterd.control.replies.pool import DryRunReport
from roosterd.core.durations import duration
from roosterd.explain.formatting import counted, hosts, jobs_by_user

_MOST_LISTED = 10


def dry_run_lines(score: DryRunReport, now: float) -> Iterator[str]:
    yield (
        f"In {duration(now - score.since)} of the dry run, the old rooster booted "
        f"{counted(score.boots, 'machine')}, of which {score.ran_nothing} ran nothing. "
        f"roosterd would have booted {score.would_have_booted}."
    )
    for machine in score.never_woke[:_MOST_LISTED]:
        ids = "; ".join(f"{jobs.schedd}#{jobs.job_ids}" for jobs in machine.jobs[:3])
        waited = f"; {jobs_by_user(machine.jobs)} waited on it ({ids})" if machine.jobs else ""
        wanted = duration(now - machine.since)
        yield f"{machine.name} never woke, in {wanted} of being wanted{waited}."
    if others := [machine.name for machine in score.never_woke[_MOST_LISTED:]]:
        yield f"Nor did {hosts(others)}."
    if not score.never_woke:
        yield "No machine that the old rooster wanted has stayed off for longer than a wake takes."
