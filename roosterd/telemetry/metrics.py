"""Every metric, computed from the daemon's state when it is asked for.

Each series exists from the start, at zero: `increase` cannot see the step of one that is new.
"""

from collections.abc import Iterable, Iterator, Mapping
from importlib.metadata import version
from itertools import accumulate, product
from typing import Any

from prometheus_client import CollectorRegistry, ProcessCollector, generate_latest
from prometheus_client.core import (
    CounterMetricFamily,
    GaugeMetricFamily,
    HistogramMetricFamily,
    Metric,
    SummaryMetricFamily,
)
from prometheus_client.registry import Collector

from roosterd.core.enums import CounterName, Diagnosis, Method, Reason, State
from roosterd.core.lifecycle.observe import BOOT_BUCKETS
from roosterd.telemetry.outbox import Delivery
from roosterd.telemetry.readings import Health, Readings

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"
OUTCOMES = ("up", "failed", "excused", "escalated")
UNUSED_CAUSES = ("jobs_gone", "slept_too_soon", "not_matched", "no_longer_fits")
PEERS = ("collector", "schedd", "startd", "store", *Method)
_VERSION = version("roosterd")


def families(
    readings: Readings | None, health: Health, sinks: Mapping[str, Delivery]
) -> Iterator[Metric]:
    """Without readings, what is known of the process still gets out, and says why."""
    if readings:
        yield from _machines(readings)
        yield from _wakes(readings)
        yield from _modes(readings)
    yield _flag("readings_failed", "the metrics of machines and wakes are left out", not readings)
    yield from _cycles(health)
    yield from _process(health)
    yield from _sinks(sinks)


def exposition(metrics: Iterable[Metric]) -> bytes:
    class Computed(Collector):
        def collect(self) -> Iterable[Metric]:
            return metrics

    registry = CollectorRegistry()
    registry.register(Computed())
    ProcessCollector(registry=registry)
    return generate_latest(registry)


def _machines(readings: Readings) -> Iterator[Metric]:
    groups = sorted({group for _, group in readings.machines}) or ["default"]
    yield _gauge(
        "machines",
        "Machines known.",
        {key: readings.machines.get(key, 0) for key in product(State, groups)},
        "state",
        "group",
    )
    yield _gauge(
        "machines_diagnosed",
        "Machines that are down, with the diagnosis of their last failure.",
        {diagnosis: readings.diagnoses.get(diagnosis, 0) for diagnosis in Diagnosis},
        "diagnosis",
    )
    yield _gauge("machines_held", "Machines under a hold.", {(): readings.held})
    yield _gauge(
        "gates_failing",
        "Machines whose gate does not close for a hold, or does not open after one.",
        {(): readings.gates_failing},
    )
    yield _gauge(
        "idle_jobs",
        "Idle jobs, by what the last plan decided about them.",
        {reason: readings.idle_jobs.get(reason, 0) for reason in Reason},
        "reason",
    )
    yield _counter(
        "asleep_seconds",
        "Time that machines have spent asleep, summed over the machines.",
        _tallied(readings, CounterName.SECONDS_ASLEEP, groups),
        "group",
    )
    yield _counter(
        "energy_saved_joules",
        "Time asleep multiplied by the `watts` setting: an estimate.",
        _tallied(readings, CounterName.JOULES_SAVED, groups),
        "group",
    )


def _wakes(readings: Readings) -> Iterator[Metric]:
    yield _counter(
        "wakes",
        "Wakes that ended, or were escalated from this method to the next.",
        _tallied(readings, CounterName.WAKES, [*Method, "none"], OUTCOMES),
        "method",
        "outcome",
    )
    yield _counter(
        "wake_failures",
        "Wakes that failed or were excused.",
        _tallied(readings, CounterName.FAILURES, Diagnosis),
        "diagnosis",
    )
    yield _counter(
        "wakes_withdrawn",
        "Queued wakes that were dropped before anything was sent.",
        _tallied(readings, CounterName.WITHDRAWN),
    )
    yield _counter(
        "wakes_unused",
        "Machines woken for jobs that then ran none.",
        _tallied(readings, CounterName.UNUSED, UNUSED_CAUSES),
        "cause",
    )
    bounds = [*map(str, BOOT_BUCKETS), "+Inf"]
    counts = accumulate(readings.counters.get((CounterName.BOOTS, (bound,)), 0) for bound in bounds)
    yield HistogramMetricFamily(
        "roosterd_boot_duration_seconds",
        "Time that a woken machine took to join the pool.",
        buckets=list(zip(bounds, counts, strict=True)),
        sum_value=readings.counters.get((CounterName.BOOT_SECONDS, ()), 0),
    )


def _modes(readings: Readings) -> Iterator[Metric]:
    yield _flag("breaker_open", "so many wakes fail that none is blamed", readings.breaker_open)
    yield _flag("paused", "`roosterd pause` is in force", readings.paused)
    yield _flag("dry_run", "roosterd runs with `--dry-run`", readings.dry_run)
    yield _flag("may_mark", "roosterd may hide sleepers from the negotiator", readings.may_mark)


def _cycles(health: Health) -> Iterator[Metric]:
    cycles = health.cycles.items()
    durations = SummaryMetricFamily(
        "roosterd_cycle_duration_seconds", "Time taken by a cycle's passes.", labels=["cycle"]
    )
    for name, cycle in cycles:
        durations.add_metric([name], cycle.passes, cycle.total_seconds)
    yield durations
    yield _gauge(
        "cycle_last_duration_seconds",
        "Time taken by the last pass.",
        {name: cycle.seconds for name, cycle in cycles},
        "cycle",
    )
    yield _gauge(
        "cycle_last_success_timestamp_seconds",
        "When a pass last succeeded; 0 if none has since the start.",
        {name: cycle.succeeded_at for name, cycle in cycles},
        "cycle",
    )
    yield _gauge(
        "cycle_stalled",
        "1 while no pass has ended, well or badly, for far longer than its deadlines allow.",
        {name: cycle.stalled for name, cycle in cycles},
        "cycle",
    )


def _process(health: Health) -> Iterator[Metric]:
    yield _counter(
        "errors",
        "Queries and orders that failed, by the sort of peer.",
        dict.fromkeys(PEERS, 0) | health.errors,
        "peer",
    )
    yield _flag("reload_failed", "the last reload was refused", health.reload_failed)
    yield _flag("store_failed", "the database cannot be written", health.store_failed)
    yield _gauge("build_info", "Always 1.", {_VERSION: 1}, "version")


def _sinks(sinks: Mapping[str, Delivery]) -> Iterator[Metric]:
    def each(fact: str) -> dict[str, float]:
        return {name: getattr(sink, fact) for name, sink in sinks.items()}

    yield _counter(
        "events_delivered",
        "Events that the broker confirmed, and runs of the hook that succeeded.",
        each("delivered"),
        "sink",
    )
    yield _counter("events_dropped", "Events lost to a full queue.", each("dropped"), "sink")
    yield _counter(
        "event_errors", "Failed connections, and failed runs of the hook.", each("errors"), "sink"
    )
    yield _gauge("event_sink_failing", "1 while the last try failed.", each("failing"), "sink")


def _tallied(readings: Readings, name: CounterName, *labels: Iterable[str]) -> dict[Any, float]:
    counted = {key[1]: count for key, count in readings.counters.items() if key[0] == name}
    return dict.fromkeys(product(*labels), 0.0) | counted


def _flag(name: str, condition: str, value: bool) -> Metric:
    return _gauge(name, f"1 while {condition}.", {(): value})


def _gauge(name: str, text: str, values: Mapping[Any, float], *labels: str) -> Metric:
    return _filled(GaugeMetricFamily(f"roosterd_{name}", text, labels=labels), values)


def _counter(name: str, text: str, values: Mapping[Any, float], *labels: str) -> Metric:
    return _filled(CounterMetricFamily(f"roosterd_{name}", text, labels=labels), values)


def _filled(family: GaugeMetricFamily | CounterMetricFamily, values: Mapping[Any, float]) -> Metric:
    for key, value in values.items():
        family.add_metric([key] if isinstance(key, str) else key, float(value))
    return family
