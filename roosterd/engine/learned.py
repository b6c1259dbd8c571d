"""Keeps what the planner has learned of jobs and of demand over restarts."""

from contextlib import suppress
from typing import NamedTuple

from pydantic import TypeAdapter, ValidationError

from roosterd.core.planner.forecast.demand_forecast import DemandForecast
from roosterd.core.planner.forecast.past_run_times import PastRunTimes
from roosterd.core.planner.planner import PlannerMemory
from roosterd.store.database import Store

SAVE_EVERY = 600.0
_KEY = "learned"


class _Learned(NamedTuple):
    run_times: PastRunTimes
    forecasts: dict[str, DemandForecast]


_LEARNED = TypeAdapter(_Learned)


def load(store: Store, memory: PlannerMemory) -> None:
    """Puts what was last saved into `memory`.

    A record that cannot be read is learned again, which is better than a refusal to start.
    """
    if record := store.meta(_KEY):
        with suppress(ValidationError):
            memory.run_times.past, memory.forecasts = _LEARNED.validate_json(record)


def save(store: Store, memory: PlannerMemory) -> None:
    """Stores the run times and the forecasts of demand in `memory`."""
    learned = _Learned(memory.run_times.past, memory.forecasts)
    store.set_meta(_KEY, lambda: _LEARNED.dump_json(learned).decode())
