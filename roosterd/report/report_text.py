"""The words and tables of the report, which the terminal, the page and the CSV file share."""

from collections.abc import Iterator, Sequence

from roosterd.control.replies.totals import Figures, MachineFigures, PeriodReport, TotalsReply
from roosterd.core.durations import duration
from roosterd.explain.formatting import counted
from roosterd.report import use_text
from roosterd.report.amounts import NOT_SET, ReportTable, amount, local_time

_MOST_USERS = 10
_MOST_GAPS = 5


def period(report: TotalsReply) -> str:
    first = local_time(report.start, "%Y-%m-%d")
    last = local_time(report.end - 1, "%Y-%m-%d")
    return first if first == last else f"{first} to {last}"


def _wait(seconds: float | None) -> str:
    return NOT_SET if seconds is None else duration(seconds)


def headlines(report: TotalsReply) -> list[tuple[str, str]]:
    """Returns what was saved, and what was used."""
    return [
        ("Share saved", use_text.share_saved(report, report.dry_run)),
        *_savings(report, report.currency),
        ("Energy used", use_text.energy_used(report)),
        ("Money spent", use_text.money_used(report, report.currency)),
    ]


def hours(report: TotalsReply) -> list[tuple[str, str]]:
    return [_hours_asleep(report), *use_text.hours_not_asleep(report)]


def _hours_asleep(figures: Figures) -> tuple[str, str]:
    return "Machine-hours asleep", amount(figures.machine_hours_asleep)


def _savings(figures: Figures, currency: str) -> list[tuple[str, str]]:
    return [
        ("Energy saved", amount(figures.kwh_saved, "kWh")),
        ("Money saved", amount(figures.money_saved, currency, cents=True)),
        ("CO2 saved", amount(figures.co2_kg_saved, "kg")),
    ]


def costs(figures: Figures) -> list[tuple[str, str]]:
    return [
        ("Median wait", _wait(figures.wait_median)),
        ("95% waited under", _wait(figures.wait_p95)),
        ("Boots", f"{figures.boots:,}"),
        ("Wasted boots", f"{figures.wasted_boots:,}"),
        ("Failed wakes", f"{figures.failed_wakes:,}"),
    ]


def tables(report: TotalsReply) -> Sequence[ReportTable]:
    """Returns the tables of groups, users and machines. Any of them may have no rows."""

    def cells(figures: Figures) -> list[tuple[str, str]]:
        return [*_savings(figures, report.currency), _hours_asleep(figures), *costs(figures)]

    headers = ["Group", *(label for label, _ in cells(report))]
    groups = [[group.name, *(value for _, value in cells(group))] for group in report.groups]
    users = [
        [user.name, f"{user.boots:,}", f"{user.wasted_boots:,}"]
        for user in report.users[:_MOST_USERS]
    ]
    return (
        ReportTable("By group", headers, groups),
        use_text.group_table(report),
        use_text.machine_table(report),
        ReportTable("Users behind the boots", ("User", "Boots", "Wasted boots"), users),
        _machines("Least reliable machines", report.least_reliable),
        _machines("Slowest machines", report.slowest),
    )


def _machines(title: str, machines: Sequence[MachineFigures]) -> ReportTable:
    rows = [
        (m.name, m.group, str(m.boots), str(m.failed_wakes), _wait(m.boot_time)) for m in machines
    ]
    return ReportTable(title, ("Machine", "Group", "Boots", "Failed wakes", "Mean boot"), rows)


def notes(report: TotalsReply) -> Iterator[str]:
    yield (
        "Measured: hours, boots, failed wakes and waiting. A machine is busy while it has any job, "
        "and idle while it is on or boots without one. A job waits from when it first needs a "
        f"wake until its machine joins; {counted(report.jobs_that_waited, 'job')} did. "
        "A boot is wasted if it was for jobs, and ran none."
    )
    rates = []
    unset = []
    if report.price_per_kwh:
        rates.append(f"{report.price_per_kwh:g} {report.currency}".strip())
    else:
        unset.append("price_per_kwh")
    if report.co2_kg_per_kwh:
        rates.append(f"{report.co2_kg_per_kwh:g} kg of CO2")
    else:
        unset.append("co2_kg_per_kwh")
    yield (
        "Estimated, not metered: energy saved is the hours asleep times each machine's idle watts. "
        "Energy used is the idle hours times those, and the busy hours times its busy_watts. "
        "The share saved is of both together: the same pool left on, with the same jobs. "
        "Standby power, cooling and a boot's extra draw are left out."
        + (f" A kWh counts as {' and '.join(rates)}." if rates else "")
    )
    if asleep := report.machine_hours_without_watts:
        yield f"{amount(asleep)} machine-hours asleep count as no energy: watts was not set."
    yield from use_text.notes(report)
    if unset:
        yield f"For the figures that are missing, set {' and '.join(unset)} in [report]."
    if others := report.other_boots:
        yield f"Not counted: {counted(others, 'boot')} by hand, or by another rooster."
    if gaps := report.not_seen:
        yield f"roosterd did not see the pool, and counts nothing, for {_periods(gaps)}."
    else:
        yield "roosterd saw the pool for the whole period."
    if rebuilt := report.rebuilt:
        yield f"Estimated from the events of an earlier release: {_periods(rebuilt)}."
    if report.by_name_from > report.start:
        since = local_time(report.by_name_from, "%Y-%m-%d")
        yield f"Users and machines are listed from {since}, since old months keep them only whole."


def _periods(periods: Sequence[PeriodReport]) -> str:
    """Gives the total length of the periods, and the longest few of them."""
    longest = sorted(periods, key=_length, reverse=True)[:_MOST_GAPS]
    listed = ", ".join(
        f"{local_time(each.start)} to {local_time(each.end)}" for each in periods if each in longest
    )
    if len(periods) > _MOST_GAPS:
        listed += f", and {len(periods) - _MOST_GAPS} shorter ones"
    return f"{duration(sum(map(_length, periods)))}: {listed}"


def _length(period: PeriodReport) -> float:
    return period.end - period.start
