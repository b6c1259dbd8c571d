"""The report's words on the energy used, the share saved, and the hours that machines were idle."""

from collections.abc import Iterator

from roosterd.control.replies.totals import IdleReason, KnownPart, TotalsReply, UseFigures
from roosterd.explain.formatting import hosts
from roosterd.report.amounts import NOT_KNOWN, NOT_SET, ReportTable, amount, local_time
from roosterd.report.idle_advice import words_for

_MOST_REASONS = 6  # Any further reasons share one row.


def share_saved(use: UseFigures, is_dry_run: bool) -> str:
    if is_dry_run:
        return "none in a dry run"
    return NOT_KNOWN if use.share_saved is None else f"{use.share_saved:.1%}"


def energy_used(use: UseFigures) -> str:
    return amount(use.kwh_used, "kWh", absent=NOT_KNOWN)


def money_used(use: UseFigures, currency: str) -> str:
    absent = NOT_KNOWN if use.kwh_used is None else NOT_SET
    return amount(use.money_used, currency, cents=True, absent=absent)


def hours_not_asleep(use: UseFigures) -> list[tuple[str, str]]:
    """Returns the parts that add up to the time observed, with the hours asleep."""
    return [
        ("Machine-hours busy", amount(use.machine_hours_busy, absent=NOT_KNOWN)),
        ("Machine-hours idle", amount(use.machine_hours_idle, absent=NOT_KNOWN)),
        ("Machine-hours unknown", amount(use.machine_hours_unknown, absent=NOT_KNOWN)),
    ]


def summary(report: TotalsReply) -> str:
    """Says what the share is a share of, and what idle machines cost. Without energy, it is ""."""
    use = report.known_part or report
    if use.kwh_used is None:
        return ""
    since = f" from {local_time(use.start)} on" if isinstance(use, KnownPart) else ""
    sentences = [f"The pool used {energy_used(use)}{since}."]
    if use.share_saved is not None:
        sentences.append(
            f"Left on, the same pool would have used {amount(use.kwh_if_left_on, 'kWh')}, "
            f"so {share_saved(use, report.dry_run)} was saved."
        )
    idle = amount(use.kwh_idle, "kWh")
    if use.money_idle is not None:
        idle += f", or {amount(use.money_idle, report.currency, cents=True)}"
    sentences.append(f"Machines that were on and idle used {idle}.")
    if use.machine_hours_on_without_watts or report.machine_hours_without_watts:
        sentences.append("All this leaves out the machines that had no watts.")
    return " ".join(sentences)


def idle_table(report: TotalsReply) -> ReportTable:
    """Returns the idle hours by their reason, each with what would save them."""
    title = "Where the next saving is"
    if report.known_part:
        title += f", from {local_time(report.known_part.start)} on"
    reasons = (report.known_part or report).idle_reasons or []
    rows = []
    for reason in reasons[:_MOST_REASONS]:
        words = words_for(reason.why)
        rows.append([words["text"], *_amounts([reason]), words["advice"]])
    if others := reasons[_MOST_REASONS:]:
        advice = "`roosterd report --csv` has each of them."
        rows.append(["of other reasons", *_amounts(others), advice])
    money = report.currency or "Money"
    headers = ("A machine is on and idle because", "Hours", "kWh", money, "To save them")
    return ReportTable(title, headers, rows)


def _amounts(reasons: list[IdleReason]) -> list[str]:
    """Returns the hours, the energy and the money of these reasons together."""
    kwh = [reason.kwh_idle for reason in reasons if reason.kwh_idle is not None]
    money = [reason.money_idle for reason in reasons if reason.money_idle is not None]
    return [
        amount(sum(reason.machine_hours_idle for reason in reasons)),
        amount(sum(kwh)) if kwh else NOT_SET,
        amount(sum(money), cents=True) if money else NOT_SET,
    ]


def group_table(report: TotalsReply) -> ReportTable:
    rows = []
    for group in report.groups:
        if group.idle_reasons is None:
            continue
        main_reason = words_for(group.idle_reasons[0].why)["text"] if group.idle_reasons else ""
        rows.append(
            [
                group.name,
                share_saved(group, report.dry_run),
                energy_used(group),
                *(hours for _, hours in hours_not_asleep(group)),
                main_reason or NOT_SET,
            ]
        )
    hours = ("Hours busy", "Hours idle", "Hours unknown")
    headers = ("Group", "Share saved", "Energy used", *hours, "Mostly idle because")
    return ReportTable("Use by group", headers, rows)


def machine_table(report: TotalsReply) -> ReportTable:
    rows = [
        (machine.name, machine.group, amount(machine.machine_hours_idle), str(machine.boots))
        for machine in report.most_idle or []
    ]
    headers = ("Machine", "Group", "Hours idle", "Boots")
    return ReportTable("Machines that were idle longest", headers, rows)


def notes(report: TotalsReply) -> Iterator[str]:
    """Yields what the reader must know to trust the energy used and the share saved."""
    use = report.known_part or report
    if report.dry_run:
        yield (
            "This is a dry run: roosterd switches nothing, so its hours asleep count as no saving. "
            "Any saving here is from an earlier real run. A dry run's counts are lost when it ends."
        )
    if report.not_known:
        yield (
            "Not known: the energy used, the share saved and the busy and idle hours up to "
            f"{local_time(report.not_known.end)}, which an earlier release did not count. "
            "A report that begins on a later day has them for the pool, its groups and machines."
        )
    if hours := use.machine_hours_on_without_watts:
        yield (
            f"{amount(hours)} machine-hours on are left out of the energy used and of the share, "
            "because watts was not set."
        )
    if names := report.machines_without_watts:
        yield f"No watts is set for {hosts(names)}. Set it in [wake] or in a [[group]]."
    if hours := use.machine_hours_without_busy_watts:
        yield (
            f"{amount(hours)} busy machine-hours count at idle watts, because busy_watts was not "
            "set. So the energy used is too low, and the share saved too high."
        )
    if hours := use.machine_hours_unknown:
        yield (
            f"{amount(hours)} machine-hours are unknown, and count as neither used nor saved: "
            "machines were missing, or a restarted collector had yet to hear from them."
        )
