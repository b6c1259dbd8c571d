"""The summary of a dry run."""

from collections.abc import Iterator

from roosterd.control.replies import DryRunReport
from roosterd.explain.formatting import counted, duration, hosts, jobs_by_user

_MOST_LISTED = 10


def dry_run_lines(trial: DryRunReport, now: float) -> Iterator[str]:
    yield (
        f"In {duration(now - trial['since'])} of trial, the old rooster booted "
        f"{counted(trial['boots'], 'machine')}, of which {trial['ran_nothing']} ran nothing. "
        f"roosterd would have booted {trial['would_have_booted']}."
    )
    for each in trial["never_woke"][:_MOST_LISTED]:
        ids = "; ".join(f"{jobs['schedd']}#{jobs['job_ids']}" for jobs in each["jobs"][:3])
        waited = f"; {jobs_by_user(each['jobs'])} waited on it ({ids})" if each["jobs"] else ""
        wanted = duration(now - each["since"])
        yield f"{each['name']} never woke, in {wanted} of being wanted{waited}."
    if others := [each["name"] for each in trial["never_woke"][_MOST_LISTED:]]:
        yield f"Nor did {hosts(others)}."
    if not trial["never_woke"]:
        yield "No machine that the old rooster wanted has stayed off for longer than a wake takes."
