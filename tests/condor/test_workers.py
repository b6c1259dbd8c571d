"""Real worker processes answer calls, and are replaced when they hang or die."""

import asyncio
import os
import signal
from contextlib import aclosing
from pathlib import Path

import pytest

from roosterd.condor.call_records import WorkerSettings
from roosterd.condor.worker_processes import Workers, early_worker
from roosterd.core.policy import PlannerSettings
from roosterd.errors import PoolError
from tests.condor import worker_requests as requests
from tests.devices import children, descriptors, wait_until
from tests.test_process import is_gone

pytestmark = pytest.mark.slow


@pytest.fixture(autouse=True)
def no_pool(monkeypatch):
    monkeypatch.setenv("CONDOR_CONFIG", os.devnull)
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parents[2]))


@pytest.fixture
async def workers():
    before = children(), descriptors()
    async with aclosing(Workers()) as workers:
        yield workers
    assert children() <= before[0] and descriptors() <= before[1]


def call(workers, request, timeout=60):
    return workers.call(WorkerSettings(PlannerSettings(), 5), request, timeout)


async def test_a_call_that_fails_or_prints_does_not_cost_the_worker(workers):
    pid = await call(workers, requests.pid)
    with pytest.raises(PoolError, match="unexpected error in divide_by_zero"):
        await call(workers, requests.divide_by_zero)
    with pytest.raises(PoolError, match="names no collector"):
        await call(workers, requests.ask_the_collector)
    assert await call(workers, requests.print_and_give_pid) == pid


async def test_a_worker_that_misses_its_deadline_is_replaced(workers):
    pid = await call(workers, requests.pid)
    with pytest.raises(PoolError, match=r"no answer within 0\.1 s"):
        await call(workers, requests.hang, timeout=0.1)
    assert await call(workers, requests.pid) != pid
    wait_until(lambda: is_gone(pid))


async def test_the_reply_to_a_cancelled_call_never_reaches_the_next(workers):
    pid = await call(workers, requests.pid)
    with pytest.raises(TimeoutError):
        await asyncio.wait_for(call(workers, requests.hang), 0.1)
    assert await call(workers, requests.pid) != pid


async def test_a_worker_that_dies_is_replaced_whether_busy_or_idle(workers):
    with pytest.raises(PoolError, match="ended with status -9"):
        await call(workers, requests.die)
    pid = await call(workers, requests.pid)
    os.kill(pid, signal.SIGKILL)
    wait_until(lambda: is_gone(pid))
    assert await call(workers, requests.pid) != pid


async def test_an_idle_worker_ends_after_lingering():
    async with aclosing(Workers(linger=0.05)) as workers:
        pid = await call(workers, requests.pid)
        await asyncio.to_thread(wait_until, lambda: is_gone(pid))
        assert await call(workers, requests.pid) != pid


async def test_a_new_worker_has_loaded_nothing_that_few_calls_need(workers):
    slow = ("asyncio", "roosterd.core.analysis", "roosterd.core.planner.planner")
    assert not [name for name in await call(workers, requests.modules) if name.startswith(slow)]


async def test_the_first_call_takes_the_early_worker_which_has_loaded_the_planner(workers):
    with early_worker():
        started = children()
        assert "roosterd.core.planner.planner" in await call(workers, requests.modules)
        assert children() <= started


def test_an_early_worker_that_no_call_takes_is_ended():
    before = children(), descriptors()
    with early_worker():
        assert children() > before[0]
    assert children() <= before[0] and descriptors() <= before[1]


async def test_a_worker_loads_no_upper_layer(workers):
    names = await call(workers, requests.modules_after_importing_all)
    packages = {name.split(".")[1] for name in names if name.startswith("roosterd.")}
    assert packages == {"errors", "files", "parent_death", "process", "core", "condor"}
