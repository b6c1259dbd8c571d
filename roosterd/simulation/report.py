"""A simulation's results in words, and as an HTML page."""

from collections.abc import Sequence

from roosterd.html import page
from roosterd.html.lane_chart import Lane, Span, lanes_chart
from roosterd.html.scatter_chart import ScatterPoint, scatter_chart
from roosterd.html.time_chart import Series, time_chart
from roosterd.inventory.hostlist import fold
from roosterd.settings.config import Row
from roosterd.settings.value_types import duration_text
from roosterd.simulation.comparison import Alternative
from roosterd.simulation.pool.records import SimNode
from roosterd.simulation.results import Results
from roosterd.simulation.scenario_runner import FinishedRun

_MAX_LANES, _MAX_BOOTS = 500, 10_000


def span(seconds: float) -> str:
    return duration_text(round(seconds, 0) if seconds < 3600 else round(seconds / 60) * 60.0)


def hours(count: float) -> str:
    return f"{count:,.0f}" if count >= 100 else f"{count:.1f}"


def lines(r: Results) -> list[tuple[str, str]]:
    jobs = f"{r.jobs_finished:,} of {r.jobs:,} finished"
    if r.last_job_finished is not None:
        jobs += f", the last after {span(r.last_job_finished)}"
    if r.jobs_waiting:
        jobs += f", {r.jobs_waiting:,} still waiting"
    rows = [("Jobs", jobs)]
    if r.wait:
        mean, median, p95, longest = map(span, r.wait)
        rows.append(("Waiting time", f"mean {mean}, median {median}, 95% {p95}, longest {longest}"))
    rows.append(("Boots", f"{r.boots:,}"))
    rows.append(("Wasted boots", f"{r.wasted_boots:,}"))
    if r.failed_wakes:
        quarantined = f"; quarantined: {fold(r.quarantined)}" if r.quarantined else ""
        rows.append(("Failed wakes", f"{r.failed_wakes:,}{quarantined}"))
    if r.evictions:
        rows.append(("Evictions", f"{r.evictions:,}"))
    always = hours(r.machine_hours_always_on)
    rows.append(("Machine-hours", f"{hours(r.machine_hours)} powered, against {always} always on"))
    if r.kwh:
        rows.append(("Energy", f"{r.kwh:,.1f} kWh"))
    return rows


COMPARISON_HEADERS = ("Machines", "Mean wait", "95%", "Machine-hours", "Boots", "Wasted")
_CHOSEN = "these settings"


def _named(chosen: Results, alternatives: Sequence[Alternative]) -> list[tuple[str, Results]]:
    return [(_CHOSEN, chosen), *((each.name, each.results) for each in alternatives)]


def comparison(chosen: Results, alternatives: Sequence[Alternative]) -> list[tuple[str, ...]]:
    return [
        (
            name,
            span(r.wait.mean),
            span(r.wait.p95),
            hours(r.machine_hours),
            f"{r.boots:,}",
            f"{r.wasted_boots:,}",
        )
        for name, r in _named(chosen, alternatives)
        if r.wait
    ]


def verdict(chosen: Results, always_on: Results) -> str:
    saved = always_on.machine_hours - chosen.machine_hours
    share = f" ({saved / always_on.machine_hours:.0%})" if always_on.machine_hours else ""
    energy = f", or {always_on.kwh - chosen.kwh:,.0f} kWh" if always_on.kwh else ""
    longer = chosen.wait.mean - always_on.wait.mean if chosen.wait and always_on.wait else 0.0
    return (
        f"Against machines that are always on, this saves {hours(saved)} machine-hours{share}"
        f"{energy}, and jobs wait {span(max(0.0, longer))} longer on average."
    )


def _waiting_against_energy(
    chosen: Results, alternatives: Sequence[Alternative]
) -> list[page.Html]:
    if not (alternatives and chosen.wait):
        return []
    points = [
        ScatterPoint(name, r.kwh if chosen.kwh else r.machine_hours, r.wait.mean, name != _CHOSEN)
        for name, r in _named(chosen, alternatives)
        if r.wait
    ]
    return [
        page.heading("Waiting against energy"),
        page.paragraph(verdict(chosen, alternatives[0].results)),
        scatter_chart("kWh" if chosen.kwh else "Machine-hours", "Mean wait, in seconds", points),
        page.table(COMPARISON_HEADERS, comparison(chosen, alternatives)),
    ]


def html(
    title: str,
    about: Sequence[str],
    finished: FinishedRun,
    settings: Sequence[Row],
    alternatives: Sequence[Alternative],
) -> str:
    r = finished.results
    times, busy, idle, booting, running, waiting = zip(*finished.samples, strict=True)
    machines = [
        Series("running jobs", "green", busy),
        Series("up and idle", "lime", idle),
        Series("booting or shutting down", "cyan", booting),
    ]
    jobs = [Series("running", "green", running), Series("waiting", "amber", waiting)]
    headlines = [
        ("Mean wait", span(r.wait.mean) if r.wait else "none"),
        ("Longest wait", span(r.wait.longest) if r.wait else "none"),
        ("Boots", f"{r.boots:,}"),
        ("Wasted boots", f"{r.wasted_boots:,}"),
        ("Machine-hours", hours(r.machine_hours)),
    ]
    return page.page(
        title,
        *map(page.paragraph, about),
        page.figures(headlines),
        *_waiting_against_energy(r, alternatives),
        page.heading(f"Machines powered, of {r.machines:,}"),
        time_chart("Machines over time", times, machines),
        page.heading("Jobs"),
        time_chart("Jobs over time", times, jobs),
        page.heading("Results"),
        page.table(("Measure", "Value"), lines(r)),
        page.heading("Settings that are not defaults"),
        page.table(("Key", "Value", "From"), settings) if settings else page.paragraph("None."),
        *_each_machine(finished),
    )


def _each_machine(finished: FinishedRun) -> list[page.Html]:
    end, nodes = finished.results.duration, finished.pool.nodes.values()
    used = [node for node in nodes if node.boots]
    lanes, boots = [], 0
    for node in used[:_MAX_LANES]:
        if boots < _MAX_BOOTS:
            lanes.append(_lane(node, end))
            boots += len(node.boots)
    return [
        page.heading("Each machine"),
        page.paragraph(
            f"{len(used):,} machines were powered at some time; {len(lanes):,} are shown."
        ),
        lanes_chart("When each machine was powered", lanes, 0, end),
    ]


def _lane(node: SimNode, end: float) -> Lane:
    spans = [Span(0, end, "off", "grey")]
    for boot in node.boots:
        off = end if boot.off is None else boot.off
        if not boot.at_start:
            spans.append(Span(boot.on, off if boot.up is None else boot.up, "booting", "cyan"))
        if boot.up is not None and boot.jobs:
            spans.append(Span(boot.up, off, "up", "green", f"jobs started: {boot.jobs:,}"))
        elif boot.up is not None:
            spans.append(Span(boot.up, off, "up, and ran no job", "red"))
    return Lane(node.name, spans)
