"""Times, counts and lists of hosts, as people read them."""

import time
from collections import Counter
from collections.abc import Collection, Iterable, Mapping

from roosterd.control.replies.machines import JobsReport
from roosterd.control.replies.pool import DisagreementReport
from roosterd.core.enums.jobs import Reason
from roosterd.explain.messages.jobs import DISAGREEMENT, REASON
from roosterd.inventory.hostlist import fold

_LONGEST_LIST = 100


def moment(at: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(at))


def weekday_and_time(at: float) -> str:
    return time.strftime("%a %Y-%m-%d %H:%M %Z", time.localtime(at))


def span(start: float, end: float | None) -> str:
    ends = f"until {weekday_and_time(end)}" if end else "with no end"
    return f"from {weekday_and_time(start)} {ends}" if start else ends


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'' if count == 1 else 's'}"


def hosts(names: Collection[str]) -> str:
    """Names the machines as a range, or only the first of them if that would be long."""
    if not names:
        return "some machine"
    if len(names) == 1:
        return min(names)
    listed = fold(names)
    if len(listed) > _LONGEST_LIST:
        return f"{min(names)} and {len(names) - 1} more"
    return listed


def holder(by: str) -> str:
    """Names who placed a hold. A hold that was found on the node has no name."""
    return by or "an earlier order"


def jobs_by_reason(counts: Mapping[Reason, int]) -> str:
    parts = [
        f"{counts[reason]} {row.label}" for reason, row in REASON.items() if counts.get(reason)
    ]
    return ", ".join(parts) or "none"


def disagreement_text(report: DisagreementReport) -> str:
    whose = f"of {report.user}" if report.user else f"of schedd {report.schedd}"
    seen = DISAGREEMENT[report.kind].text.format(hosts=hosts(report.machines))
    return f"{counted(report.jobs, 'job')} {whose} {seen}"


def jobs_by_user(shares: Iterable[JobsReport]) -> str:
    counts: Counter[str] = Counter()
    for share in shares:
        counts[share.user] += share.count
    return ", ".join(f"{counted(count, 'job')} of {user}" for user, count in counts.items())


def pool_in_doubt_text(until: float | None) -> str:
    latest = f", and until {moment(until)} at the latest" if until else ""
    return (
        "The collector has yet to hear from every machine. "
        f"Wakes wait only for one that answers and has room{latest}."
    )
