"""A simulation's results in words, and as an HTML page."""

from collections.abc import Sequence

from roosterd.core.durations import duration_text
from roosterd.html import page
from roosterd.html.lane_chart import Lane, Span, lanes_chart
from roosterd.html.scatter_chart import ScatterPoint, scatter_chart
from roosterd.html.time_chart import Series, time_chart
from roosterd.inventory.hostlist import fold
from roosterd.settings.config import Row
from roosterd.simulation.comparison import Alternative
from roosterd.simulation.pool.records import SimNode
from roosterd.simulation.results import Results, WaitsOfSize
from roosterd.simulation.scenario_runner import FinishedRun

COMPARISON_HEADERS = ("Machines", "Mean wait", "95%", "Machine-hours", "Boots", "Wasted")
SIZE_HEADERS = ("Cores", "Jobs", "Mean wait", "Longest", "Always on: mean", "Always on: longest")
_CHOSEN = "these settings"
# The chart of each machine shows so many machines at most, and adds none after so many boots.
_MAX_LANES = 500
_MAX_BOOTS = 10_000


def rounded_duration(seconds: float) -> str:
    """Puts a duration into words, in whole seconds, or from an hour on in whole minutes."""
    return duration_text(round(seconds, 0) if seconds < 3600 else round(seconds / 60) * 60.0)


def hours(count: float) -> str:
    return f"{count:,.0f}" if count >= 100 else f"{count:.1f}"


def lines(results: Results) -> list[tuple[str, str]]:
    """Returns the results as rows of a label and a text."""
    jobs = f"{results.jobs_finished:,} of {results.jobs:,} finished"
    if results.last_job_finished is not None:
        jobs += f", the last after {rounded_duration(results.last_job_finished)}"
    if results.jobs_waiting:
        jobs += f", {results.jobs_waiting:,} still waiting"
    rows = [("Jobs", jobs)]
    if results.wait:
        mean, median, p95, longest = map(rounded_duration, results.wait)
        rows.append(("Waiting time", f"mean {mean}, median {median}, 95% {p95}, longest {longest}"))
    rows.append(("Boots", f"{results.boots:,}"))
    rows.append(("Wasted boots", f"{results.wasted_boots:,}"))
    if results.failed_wakes:
        quarantined = f"; quarantined: {fold(results.quarantined)}" if results.quarantined else ""
        rows.append(("Failed wakes", f"{results.failed_wakes:,}{quarantined}"))
    if results.evictions:
        rows.append(("Evictions", f"{results.evictions:,}"))
    always = hours(results.machine_hours_always_on)
    rows.append(
        ("Machine-hours", f"{hours(results.machine_hours)} powered, against {always} always on")
    )
    if results.kwh:
        rows.append(("Energy", f"{results.kwh:,.1f} kWh"))
    return rows


def _named(chosen: Results, alternatives: Sequence[Alternative]) -> list[tuple[str, Results]]:
    return [(_CHOSEN, chosen), *((each.name, each.results) for each in alternatives)]


def comparison(chosen: Results, alternatives: Sequence[Alternative]) -> list[tuple[str, ...]]:
    """Returns the rows under `COMPARISON_HEADERS`."""
    return [
        (
            name,
            rounded_duration(results.wait.mean),
            rounded_duration(results.wait.p95),
            hours(results.machine_hours),
            f"{results.boots:,}",
            f"{results.wasted_boots:,}",
        )
        for name, results in _named(chosen, alternatives)
        if results.wait
    ]


def by_size(chosen: Results, always_on: Results) -> list[tuple[str, ...]]:
    """Returns the rows under `SIZE_HEADERS`, or none if all jobs are of about one size."""
    if len(chosen.wait_by_size) < 2:
        return []
    rows = []
    for waits, when_on in zip(chosen.wait_by_size, always_on.wait_by_size, strict=True):
        seconds = (waits.mean, waits.longest, when_on.mean, when_on.longest)
        rows.append((_size(waits), f"{waits.jobs:,}", *map(rounded_duration, seconds)))
    return rows


def _size(waits: WaitsOfSize) -> str:
    cores = " to ".join(map(str, sorted({waits.least_cpus, waits.most_cpus})))
    return f"{cores}, with GPUs" if waits.gpus else cores


def verdict(chosen: Results, always_on: Results) -> str:
    """Says in one sentence what the settings save, and what that costs in waiting."""
    saved = always_on.machine_hours - chosen.machine_hours
    share = f" ({saved / always_on.machine_hours:.0%})" if always_on.machine_hours else ""
    energy = f", or {always_on.kwh - chosen.kwh:,.0f} kWh" if always_on.kwh else ""
    longer = chosen.wait.mean - always_on.wait.mean if chosen.wait and always_on.wait else 0.0
    return (
        f"Against machines that are always on, this saves {hours(saved)} machine-hours{share}"
        f"{energy}, and jobs wait {rounded_duration(max(0.0, longer))} longer on average."
    )


def _waiting_against_energy(
    chosen: Results, alternatives: Sequence[Alternative]
) -> list[page.Html]:
    if not (alternatives and chosen.wait):
        return []
    points = []
    for name, results in _named(chosen, alternatives):
        if results.wait:
            cost = results.kwh if chosen.kwh else results.machine_hours
            points.append(ScatterPoint(name, cost, results.wait.mean, on_curve=name != _CHOSEN))
    parts = [
        page.heading("Waiting against energy"),
        page.paragraph(verdict(chosen, alternatives[0].results)),
        scatter_chart("kWh" if chosen.kwh else "Machine-hours", "Mean wait, in seconds", points),
        page.table(COMPARISON_HEADERS, comparison(chosen, alternatives)),
    ]
    if sizes := by_size(chosen, alternatives[0].results):
        parts += [page.heading("Waiting by job size"), page.table(SIZE_HEADERS, sizes)]
    return parts


def html(
    title: str,
    about: Sequence[str],
    finished: FinishedRun,
    settings: Sequence[Row],
    alternatives: Sequence[Alternative],
) -> str:
    """Returns the whole report as one page."""
    results = finished.results
    times, busy, idle, booting, running, waiting = zip(*finished.samples, strict=True)
    machines = [
        Series("running jobs", "green", busy),
        Series("up and idle", "lime", idle),
        Series("booting or shutting down", "cyan", booting),
    ]
    jobs = [Series("running", "green", running), Series("waiting", "amber", waiting)]
    headlines = [
        ("Mean wait", rounded_duration(results.wait.mean) if results.wait else "none"),
        ("Longest wait", rounded_duration(results.wait.longest) if results.wait else "none"),
        ("Boots", f"{results.boots:,}"),
        ("Wasted boots", f"{results.wasted_boots:,}"),
        ("Machine-hours", hours(results.machine_hours)),
    ]
    return page.page(
        title,
        *map(page.paragraph, about),
        page.figures(headlines),
        *_waiting_against_energy(results, alternatives),
        page.heading(f"Machines powered, of {results.machines:,}"),
        time_chart("Machines over time", times, machines),
        page.heading("Jobs"),
        time_chart("Jobs over time", times, jobs),
        page.heading("Results"),
        page.table(("Measure", "Value"), lines(results)),
        page.heading("Settings that are not defaults"),
        page.table(("Key", "Value", "From"), settings) if settings else page.paragraph("None."),
        *_each_machine(finished),
    )


def _each_machine(finished: FinishedRun) -> list[page.Html]:
    end = finished.results.duration
    used = [node for node in finished.pool.nodes.values() if node.boots]
    lanes = []
    boots = 0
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
