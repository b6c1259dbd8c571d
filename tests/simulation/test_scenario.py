"""Scenario files as users write them."""

import pytest

from roosterd.errors import ConfigError
from roosterd.simulation import scenario, scenario_runner
from roosterd.simulation.settings import configured

MACHINES = '[[machines]]\nnames = "n[1-4]"\n'
JOBS = '[[jobs]]\ncount = 2\nrun_time = "1m"\n'
FAULT = '[[faults]]\nkind = "Crash"\nnames = "n1"\nat = "1h"\n'


@pytest.fixture
def read(tmp_path):
    def read(text):
        (tmp_path / "s.toml").write_bytes(text.encode())
        return scenario.read(tmp_path / "s.toml")

    return read


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (
            MACHINES + "cpu = 2",
            r"s.toml:1: cpu in \[\[machines\]\]: unknown key; did you mean cpus",
        ),
        (MACHINES + 'boot = ["7m", "4m"]', "boot in .*a shortest and a longest"),
        (MACHINES + 'dead = "n9"', "n9 is dead, deaf or hung, but not in names"),
        (MACHINES + '[[faults]]\nkind = "sick"\nnames = "n9"', "n9 has a fault, but is in no"),
        (MACHINES + '[[faults]]\nkind = "slow"\nnames = "n1"', "'sick' or 'crash'"),
        (MACHINES + FAULT + 'until = "1h"', "until must be later than at"),
        (MACHINES + MACHINES, "n1 is in two"),
        (MACHINES + "[[jobs]]\ncount = 1", "s.toml:3: run_time in .* is missing"),
        (JOBS + 'requirements = "Memory >"', "is not a ClassAd expression"),
        (JOBS + 'attributes = { "a; b" = 1 }', "needs a plain name"),
        (JOBS + 'at = "2d"', "after the end; raise duration"),
        (JOBS + "every = 0.001", "jobs, and the limit is 2,000,000"),
        ('[[machines]]\nnames = "n[1-20001]"', "20,001 machines, and the limit is 20,000"),
        ('[machines]\nnames = "n1"', r"write it as \[\[machines\]\]"),
        ("[rooster]\nmax_booting = 2", r"write \[settings.rooster\]"),
        ('duration = "soon"', "duration: 'soon' is not a duration"),
        ("duration = 1h", "s.toml:1: is not TOML"),
    ],
)
def test_a_mistake_is_named_with_its_place(read, text, message):
    with pytest.raises(ConfigError, match=message):
        read(text)


def test_a_file_saved_on_windows_reads_the_same(read):
    assert read("\ufeff" + (MACHINES + JOBS).replace("\n", "\r\n")) == read(MACHINES + JOBS)


def test_bursts_repeat_until_they_are_told_to_stop(read):
    pool = scenario_runner.build_pool(read(JOBS + 'at = "1h"\nevery = "2h"\nuntil = "5h"'))
    pool.clock.run_to(86400)
    assert [job.submitted / 3600 for job in pool.jobs] == [1, 1, 3, 3]


def test_faults_begin_and_are_mended_on_time(read):
    machines = MACHINES + 'up = true\nhibernate_after = 0\nwarm_up = "50m"\n'
    sickness = '[[faults]]\nkind = "sick"\nnames = "n2"\nat = "2h"\nuntil = "4h"\n'
    pool = scenario_runner.build_pool(read(machines + sickness + FAULT + 'until = "3h"'))
    unwilling = []
    for hour in range(5):
        pool.clock.run_to(3600 * hour + 1800)
        unwilling.append([name for name, node in pool.nodes.items() if not node.takes_jobs])
    assert unwilling == [[], ["n1"], ["n1", "n2"], ["n1", "n2"], []]


def test_shipped_scenarios_are_valid_and_found_by_name():
    assert sorted(scenario.shipped()) == ["500-jobs", "bad-day", "bursty-week"]
    sizes = [
        len(scenario_runner.build_pool(scenario.read(scenario.find(n))).nodes)
        for n in scenario.shipped()
    ]
    assert sizes == [250, 40, 88]
    with pytest.raises(ConfigError, match="one of: 500-jobs, bad-day, bursty-week"):
        scenario.find("500")


def test_only_long_runs_of_large_pools_take_coarse_steps():
    sizes = [(250, 86400), (1000, 3600), (1000, 86400), (10_000, 86400)]
    assert [scenario_runner.coarse_step(*size, configured()) for size in sizes] == [0, 0, 60, 60]
