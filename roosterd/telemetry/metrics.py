"""Every metric, declared once and computed from the daemon's state when it is asked for.

Each series exists from the start, at zero, because `increase` cannot see the step of a new one.
"""

from collections.abc import Iterable, Iterator, Mapping
from importlib.metadata import version
from itertools import accumulate, product
from typing import TypeVar

from prometheus_client import ProcessCollector
from prometheus_client.core import (
    CounterMetricFamily,
    GaugeMetricFamily,
    HistogramMetricFamily,
    Metric,
    SummaryMetricFamily,
)

from roosterd.core.enums.events import CounterName, Total
from roosterd.core.enums.jobs import Disagreement, Reason
from roosterd.core.enums.machines import Condition, State
from roosterd.core.enums.power import Method
from roosterd.core.enums.wakes import Diagnosis, UnusedCause, WakeOutcome
from roosterd.core.lifecycle.daily_totals import WAIT_BUCKETS
from roosterd.core.lifecycle.observe import BOOT_BUCKETS
from roosterd.core.lifecycle.service.power_caps import POOL
from roosterd.telemetry import log_stream
from roosterd.telemetry.outbox import Outbox, Sink
from roosterd.telemetry.readings import CycleName, Health, Peer, Readings

K = TypeVar("K", bound=str | tuple[str, ...])  # A key holds the values of a series' labels.

_VERSION = version("roosterd")


class Scrape:
    """The metrics at one moment, as a collector for prometheus-client.

    Without readings, the metrics of the process still get out, and one of them says why.
    """

    def __init__(
        self, readings: Readings | None, health: Health, sinks: Mapping[Sink, Outbox]
    ) -> None:
        left_out = "the metrics of machines and wakes are left out"
        self.own_metrics = list(_of_pool(readings)) if readings else []
        self.own_metrics += [_flag("readings_failed", left_out, not readings)]
        self.own_metrics += [*_of_daemon(health), *_of_sinks(sinks)]

    def collect(self) -> list[Metric]:
        return [*self.own_metrics, *ProcessCollector(registry=None).collect()]


def _of_pool(readings: Readings) -> Iterator[Metric]:
    groups = sorted({group for _, group in readings.machines}) or ["default"]
    yield from _present_state(readings, groups)
    yield from _stored_totals(readings, groups)
    yield _flag("breaker_open", "so many wakes fail that none is blamed", readings.breaker_open)
    yield _flag("paused", "`roosterd pause` is in force", readings.paused)
    yield _flag("dry_run", "roosterd makes a dry run", readings.dry_run)
    yield _flag("may_mark", "roosterd may hide sleepers from the negotiator", readings.may_mark)


def _present_state(readings: Readings, groups: list[str]) -> Iterator[Metric]:
    yield _gauge("machines", "Machines known.", readings.machines, state=State, group=groups)

    meaning = "Machines that are up, by their condition."
    yield _gauge("machine_conditions", meaning, readings.conditions, condition=Condition)

    meaning = "Machines that are down, with the diagnosis of their last failure."
    yield _gauge("machines_diagnosed", meaning, readings.diagnoses, diagnosis=Diagnosis)

    yield _gauge("machines_held", "Machines under a hold.", {(): readings.held})

    meaning = "Missing machines that are under a hold, so that someone knows of them."
    yield _gauge("missing_machines_held", meaning, readings.missing_held, group=groups)

    meaning = "Machines whose gate does not close for a hold, or does not open after one."
    yield _gauge("gates_failing", meaning, {(): readings.gates_failing})

    meaning = "Machines whose BMC, plug or command seems to switch another machine."
    yield _gauge("devices_in_doubt", meaning, {(): readings.devices_in_doubt})

    meaning = "The present draw: as read under a cap, and else from `watts` and `busy_watts`."
    yield _gauge("power_watts", meaning, readings.watts, group=groups)

    meaning = "Each power cap in force. The pool's own is 0 if there is none."
    yield _gauge("power_cap_watts", meaning, readings.cap_watts, cap=[POOL])

    meaning = "The present draw of the machines under each cap."
    yield _gauge("power_capped_watts", meaning, readings.watts_under_cap, cap=[POOL])

    meaning = "Idle jobs, by what the last plan decided about them."
    yield _gauge("idle_jobs", meaning, readings.idle_jobs, reason=Reason)

    meaning = "Idle jobs with which the pool does other than the last plan expected."
    yield _gauge("jobs_in_disagreement", meaning, readings.disagreements, kind=Disagreement)


def _stored_totals(readings: Readings, groups: list[str]) -> Iterator[Metric]:
    """Yields the counters and histograms that the database keeps."""

    def stored(name: CounterName) -> dict[tuple[str, ...], float]:
        return {labels: n for (counter, labels), n in readings.counters.items() if counter == name}

    meaning = "Time that machines have spent asleep, summed over the machines."
    yield _counter("asleep_seconds", meaning, stored(CounterName.SECONDS_ASLEEP), group=groups)

    meaning = "Time asleep multiplied by the `watts` setting: an estimate."
    yield _counter("energy_saved_joules", meaning, stored(CounterName.JOULES_SAVED), group=groups)

    meaning = "Wakes that ended, or were escalated from this method to the next."
    methods = [*Method, "none"]
    yield _counter("wakes", meaning, stored(CounterName.WAKES), method=methods, outcome=WakeOutcome)

    meaning = "Wakes that failed or were excused."
    yield _counter("wake_failures", meaning, stored(CounterName.FAILURES), diagnosis=Diagnosis)

    meaning = "Queued wakes that were dropped before anything was sent."
    yield _counter("wakes_withdrawn", meaning, stored(CounterName.WITHDRAWN))

    meaning = "Machines woken for jobs that then ran none."
    yield _counter("wakes_unused", meaning, stored(CounterName.UNUSED), cause=UnusedCause)

    meaning = "Times that the database was found deleted or overwritten, and was written anew."
    yield _counter("database_rewrites", meaning, stored(CounterName.DATABASE_REWRITES))

    yield HistogramMetricFamily(
        "roosterd_boot_duration_seconds",
        "Time that a woken machine took to join the pool.",
        buckets=_buckets(BOOT_BUCKETS, stored(CounterName.BOOTS)),
        sum_value=stored(CounterName.BOOT_SECONDS).get((), 0),
    )

    meaning = "Wakes that came up, those of them that ran no job, and wakes that failed."
    outcomes = [Total.BOOTS, Total.WASTED_BOOTS, Total.FAILED_WAKES]
    by_group = stored(CounterName.GROUP_WAKES)
    yield _counter("group_wakes", meaning, by_group, group=groups, kind=outcomes)

    meaning = "Time from when a job first needed a wake until its machine joined the pool."
    waits = HistogramMetricFamily("roosterd_job_wait_seconds", meaning, labels=["group"])
    jobs = stored(CounterName.WAITS)
    seconds = stored(CounterName.WAIT_SECONDS)
    for group in sorted({*groups, *(group for group, _ in jobs)}):
        waits.add_metric([group], _buckets(WAIT_BUCKETS, jobs, group), seconds.get((group,), 0))
    yield waits


def _buckets(
    limits: Iterable[float], counts: Mapping[tuple[str, ...], float], *labels: str
) -> list[tuple[str, float]]:
    """Returns a histogram's cumulative buckets. A count's key is the labels and then its bound."""
    bounds = [*map(str, limits), "+Inf"]
    totals = accumulate(counts.get((*labels, bound), 0) for bound in bounds)
    return list(zip(bounds, totals, strict=True))


def _of_daemon(health: Health) -> Iterator[Metric]:
    cycles = health.cycles.items()
    meaning = "Time taken by a cycle's passes."
    durations = SummaryMetricFamily("roosterd_cycle_duration_seconds", meaning, labels=["cycle"])
    for name, cycle in cycles:
        durations.add_metric([name], cycle.passes, cycle.total_seconds)
    yield durations

    values = {name: cycle.seconds for name, cycle in cycles}
    meaning = "Time taken by the last pass."
    yield _gauge("cycle_last_duration_seconds", meaning, values, cycle=CycleName)

    values = {name: cycle.succeeded_at for name, cycle in cycles}
    meaning = "When a pass last succeeded; 0 if none has since the start."
    yield _gauge("cycle_last_success_timestamp_seconds", meaning, values, cycle=CycleName)

    meaning = "1 while no pass has ended, well or badly, for far longer than its deadlines allow."
    values = {name: cycle.stalled for name, cycle in cycles}
    yield _gauge("cycle_stalled", meaning, values, cycle=CycleName)

    meaning = "Queries and orders that failed, by the sort of peer."
    yield _counter("errors", meaning, health.errors, peer=[*Peer, *Method])

    yield _flag("standby", "another central manager's roosterd is the one to act", health.standby)
    yield _flag("reload_failed", "the last reload was refused", health.reload_failed)
    yield _flag("store_failed", "the database cannot be written", health.store_failed)
    meaning = "Lines of the log that were dropped, because nothing read them."
    yield _counter("log_lines_dropped", meaning, {(): log_stream.stream.dropped})
    yield _gauge("build_info", "Always 1.", {_VERSION: 1}, version=[_VERSION])


def _of_sinks(sinks: Mapping[Sink, Outbox]) -> Iterator[Metric]:
    meaning = "Events that the broker confirmed, and runs of the hook that succeeded."
    values = {sink: outbox.delivered for sink, outbox in sinks.items()}
    yield _counter("events_delivered", meaning, values, sink=Sink)

    meaning = "Events lost to a full queue."
    values = {sink: outbox.dropped for sink, outbox in sinks.items()}
    yield _counter("events_dropped", meaning, values, sink=Sink)

    meaning = "Failed connections, and failed runs of the hook."
    values = {sink: outbox.errors for sink, outbox in sinks.items()}
    yield _counter("event_errors", meaning, values, sink=Sink)

    meaning = "1 while the last try failed."
    values = {sink: outbox.failing for sink, outbox in sinks.items()}
    yield _gauge("event_sink_failing", meaning, values, sink=Sink)


def _flag(name: str, condition: str, value: bool) -> Metric:
    return _gauge(name, f"1 while {condition}.", {(): value})


def _gauge(name: str, meaning: str, values: Mapping[K, float], **labels: Iterable[str]) -> Metric:
    return _family(GaugeMetricFamily, name, meaning, values, labels)


def _counter(name: str, meaning: str, values: Mapping[K, float], **labels: Iterable[str]) -> Metric:
    return _family(CounterMetricFamily, name, meaning, values, labels)


def _family(
    family_type: type[GaugeMetricFamily | CounterMetricFamily],
    name: str,
    meaning: str,
    values: Mapping[K, float],
    labels: Mapping[str, Iterable[str]],
) -> Metric:
    """Makes a metric with a series for each combination of the values in `labels`.

    A combination that `values` lacks reads zero.
    """
    family = family_type(f"roosterd_{name}", meaning, labels=list(labels))
    given = {(key,) if isinstance(key, str) else key: value for key, value in values.items()}
    zeros = dict.fromkeys(product(*labels.values()), 0.0)
    for key, value in (zeros | given).items():
        family.add_metric(key, float(value))
    return family
