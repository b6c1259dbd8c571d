"""The replay of past jobs in a simulated pool."""

import json
import random

import pytest

from roosterd.errors import ConfigError
from roosterd.simulation.pool.pool_adapter import SimulatedPool
from roosterd.simulation.replay import replay
from roosterd.simulation.trace import Trace
from tests.simulation.test_commands import roosterd
from tests.simulation.test_trace import JOB, long_form, read, swf

FARM = '[[machines]]\nnames = "n[1-8]"\ncpus = 4\nboot = "3m"\n[settings.wake]\nwatts = 200\n'
GB = 1 << 20  # This is in KB.


@pytest.fixture
def farm():
    pool = SimulatedPool()
    pool.add("n1", cpus=4, memory=8000)
    return pool


def arrivals(pool):
    """Returns the time, the cores and the memory of each job that arrives."""
    pool.clock.run_to(1000)
    ads = [(job.submitted, job.autocluster.job_class.ad) for job in pool.jobs]
    return [(at, ad.number("requestcpus"), ad.number("requestmemory")) for at, ad in ads]


def test_wide_jobs_are_split_and_what_is_left_out_is_counted(tmp_path, farm):
    lines = [swf(5000, 9, 1), swf(900, 60, 10), swf(100, 1, 1), swf(700, 1, 1)]
    lines += [swf(950, 0, 1), swf(950, -1, 1), swf(950, 5, -1)]
    _, notes = replay(farm, read(tmp_path, "".join(lines)), skip=700, duration=1000)
    assert arrivals(farm) == [(100, 4, 128), (100, 4, 128), (100, 2, 128)]
    assert [note.removeprefix("Jobs of the log ") for note in notes] == [
        "that ran for no time are left out: 1.",
        "that give no run time are left out: 1.",
        "that give no number of processors are left out: 1.",
        "that lie outside the simulated time are left out: 3.",
        "with more cores than any slot has (4) are split: 1 into 3, which start one by one and "
        "count as jobs.",
        "with no usable requested memory (field 10) are taken to ask for 128 MB: 1.",
    ]


def test_the_pieces_of_a_wide_job_fit_with_their_memory(tmp_path, farm):
    replay(farm, read(tmp_path, swf(0, 60, 5, asked=3 * GB)), 0, None)
    assert arrivals(farm) == [(0, 2, 6144), (0, 2, 6144), (0, 1, 3072)]


@pytest.mark.parametrize(
    ("too_large", "lack"),
    [
        ({"cpus": 5}, "cores"),
        ({"memory": 8001}, "memory"),
        ({"gpus": 1}, "GPUs"),
        ({"disk": 900 * GB}, "disk"),
    ],
)
def test_a_job_that_fits_nowhere_is_counted_with_the_cause(farm, too_large, lack):
    jobs = [JOB._replace(memory=8000), JOB._replace(**too_large)]
    _, notes = replay(farm, Trace(jobs), 0, None, counts_disk=True)
    assert notes == [f"Jobs of the log that fit no machine, for lack of {lack}, are left out: 1."]
    assert arrivals(farm) == [(0, 2, 8000)]


def test_a_parallel_job_takes_all_its_slots_and_a_grid_job_none(tmp_path, farm):
    usual = {"QDate": 1, "RemoteWallClockTime": 9, "RequestCpus": 2, "RequestMemory": 256}
    log = "".join(long_form(**usual, JobUniverse=universe, MaxHosts=3) for universe in (11, 9))
    _, (grid, parallel) = replay(farm, read(tmp_path, log), 0, None)
    assert arrivals(farm) == [(0, 2, 256)] * 3
    assert "needed no slot" in grid and "1 into 3" in parallel


def test_a_log_without_run_times_is_refused_with_that_cause(tmp_path, farm):
    with pytest.raises(ConfigError, match="2 that give no run time"):
        replay(farm, read(tmp_path, long_form(QDate=1) * 2), 0, None)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("log", "disk", "boots", "note"),
    [
        (swf(0, 3600, 1, asked=6 * GB), "", 4, ""),
        (long_form(QDate=1, RemoteWallClockTime=3600, RequestDisk=60 * GB), "", 1, "`disk`"),
        (long_form(QDate=1, RemoteWallClockTime=3600, RequestDisk=60 * GB), "disk = 130000", 2, ""),
    ],
)
def test_memory_and_disk_decide_how_many_machines_boot(tmp_path, log, disk, boots, note):
    (tmp_path / "log").write_text(log * 4)
    (tmp_path / "farm.toml").write_text(f'[[machines]]\nnames = "n[1-8]"\ncpus = 4\n{disk}')
    done = roosterd("simulate", tmp_path / "farm.toml", "--trace", tmp_path / "log", "--json")
    result = json.loads(done.stdout)
    assert (result["jobs_finished"], result["boots"]) == (4, boots)
    assert note in "".join(result["notes"])


@pytest.mark.slow
def test_a_replay_is_set_beside_always_on_and_fixed_idle_times(tmp_path):
    rng, farm, log, page = random.Random(1), *(tmp_path / n for n in ("f.toml", "log", "r.html"))
    farm.write_text(FARM)
    jobs = (
        swf(rng.randrange(40_000), rng.choice([30, 900]), rng.choice([1, 16]), n % 3, n % 5)
        for n in range(40)
    )
    log.write_text("".join(jobs))
    quick = json.loads(roosterd("simulate", farm, "--trace", log, "--json", "--html", page).stdout)
    exact = json.loads(roosterd("simulate", farm, "--trace", log, "--json", "--exact").stdout)

    always_on, ten_minutes, *longer = quick["comparison"]
    assert (always_on["boots"], always_on["machine_hours"]) == (0, quick["machine_hours_always_on"])
    assert (
        ten_minutes["wait"] == quick["wait"] and always_on["wait"]["mean"] < quick["wait"]["mean"]
    )
    assert quick["kwh"] < longer[0]["kwh"] < longer[1]["kwh"] < always_on["kwh"]
    assert quick["jobs_finished"] == quick["jobs"]
    for measure in ("boots", "machine_hours"):
        assert quick[measure] == pytest.approx(exact[measure], rel=0.1)
    assert quick["wait"]["mean"] == pytest.approx(exact["wait"]["mean"], rel=0.1)
    assert page.read_text().count("<circle") == 5
    narrow, wide = quick["wait_by_size"]
    assert (narrow["most_cpus"], narrow["jobs"] + wide["jobs"]) == (1, quick["jobs"])
    assert max(narrow["longest"], wide["longest"]) == quick["wait"]["longest"]
    assert "Waiting by job size" in page.read_text()
    printed = roosterd("simulate", farm, "--trace", log).stdout
    assert "this saves" in printed
    assert "always on: longest" in printed.lower()
