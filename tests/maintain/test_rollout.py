"""Rolling maintenance against the daemon's own cycles, on a simulated pool."""

import asyncio

import pytest

from roosterd.control.requests import (
    HoldRequest,
    OutageRequest,
    ReleaseRequest,
    SleepRequest,
    StatusRequest,
)
from roosterd.core.enums.events import EventKind
from roosterd.core.enums.machines import State
from roosterd.core.enums.service import MaintenanceStage as Stage
from roosterd.maintain.records import MaintenanceRecords
from roosterd.maintain.rollout import Rollout
from roosterd.maintain.turn import TurnRules
from roosterd.process import Finished
from tests.core.lifecycle.service.test_windows import WATTS, group, switched_on
from tests.core.lifecycle.simulated import nodes, only
from tests.simulation.simulated_site import SimulatedSite


class Run:
    """One `roosterd maintain`. A command takes a minute, and fails if it is in `statuses`."""

    def __init__(self, site, statuses=None, stages=(Stage.RUNNING,), most=1, stop_after=3, **more):
        self.site, self.statuses, self.ran, self.most_held = site, statuses or {}, [], 0
        records = MaintenanceRecords(
            site.client, "Kernel", site.client.ask(StatusRequest()).machines
        )
        lines = {name: {stage: [stage, name] for stage in stages} for name in records.machines}
        rules = TurnRules(3600, 300, self.command)
        self.rollout = Rollout(records, lines, rules, most, stop_after, **more)
        self.task = site.loop.create_task(self.rollout.run(self.count))

    def count(self, _):
        held = sum(bool(m.holds and m.maintenance) for m in self.site.pool_state.machines.values())
        self.most_held = max(self.most_held, held)

    async def command(self, argv, _timeout):
        stage, name = argv
        node, status = self.site.pool[name], self.statuses.get((stage, name))
        assert node.up and not node.running and (node.hold_note is not None or node.drained)
        self.ran.append(name)
        if stage is Stage.REBOOTING and status is None:
            self.site.pool.cut(node)
            self.site.pool.power_on(node)
            await asyncio.sleep(3600)  # This ssh never learns that the node has gone.
        await asyncio.sleep(60)
        assert node.up
        return Finished(status or 0, "x" * 5000 + "no space left", False)

    def finish(self):
        self.site.run_until(self.task.done, 7200)
        self.task.result()
        return {name: end.stage for name, end in self.rollout.ends.items()}


def site_with(up, asleep="", **traits):
    pool = nodes(up, **traits)
    for node in pool.nodes.values():
        pool.power_on(node)
    if asleep:
        pool.add(asleep, boot=30, **traits)
    return SimulatedSite(pool)


def held(site):
    return [machine.name for machine in site.client.ask(StatusRequest(["@state:held"])).machines]


@pytest.mark.slow
def test_idle_machines_go_first_then_sleepers_and_no_job_is_evicted():
    site = site_with("a,b", "c,d", hibernate_after=50)
    site.pool.submit(1, 1500, requirements=only("a"))
    site.run(10)
    run = Run(site, stages=(Stage.RUNNING, Stage.REBOOTING, Stage.CHECKING), most=2)
    assert set(run.finish().values()) == {Stage.DONE}
    assert list(dict.fromkeys(run.ran)) == ["b", "c", "d", "a"]
    assert (run.most_held, held(site), site.pool.evictions) == (2, [], [])
    assert not site.seen(EventKind.MISSING)
    site.run(200)
    assert site.powered() == []


def test_failed_machines_count_against_the_maximum_and_stop_the_run():
    site = site_with("n[1-7]")
    failing = {(Stage.RUNNING, "n1"): 1, (Stage.RUNNING, "n4"): 2}
    run = Run(site, failing, most=3, stop_after=2)
    ends = run.finish()
    assert [name for name in ends if ends[name] is Stage.FAILED] == held(site) == ["n1", "n4"]
    assert (run.most_held, run.rollout.waiting) == (3, {"n6", "n7"})
    output = site["n4"].maintenance[0].output
    assert output.startswith("--run exited with status 2\n") and output.endswith("no space left")

    second = Run(site)
    second.finish()
    assert second.ran == ["n1", "n4", "n6", "n7"]
    assert not any(machine.maintenance for machine in site.pool_state.machines.values())


@pytest.mark.parametrize(("again", "ran"), [(False, ["b"]), (True, ["b", "a"])])
def test_machines_that_are_done_are_repeated_only_on_request(again, ran):
    site = site_with("a,b")
    Run(site, {(Stage.RUNNING, "b"): 1}).finish()
    second = Run(site, again=again)
    second.finish()
    assert second.ran == ran


@pytest.mark.parametrize(
    ("status", "cause"), [(0, "it had no new startd"), (255, "it had no new"), (1, "--reboot exit")]
)
def test_a_reboot_that_does_not_happen_fails(status, cause):
    site = site_with("a")
    run = Run(site, {(Stage.REBOOTING, "a"): status}, (Stage.REBOOTING, Stage.CHECKING))
    assert (run.finish(), run.ran) == ({"a": Stage.FAILED}, ["a"])
    assert site["a"].maintenance[0].output.startswith(cause)


def test_a_machine_that_does_not_wake_fails_and_one_without_a_gate_is_drained():
    site = site_with("bare,good", "dead")
    site.pool["dead"].dead = True
    site.pool["bare"].gate = False
    site.pool.cut(site.pool["bare"])
    site.pool.power_on(site.pool["bare"])
    site.run(120)
    run = Run(site, most=3)
    assert run.finish() == {"bare": Stage.DONE, "good": Stage.DONE, "dead": Stage.FAILED}
    assert "did not come up" in run.rollout.ends["dead"].output


def test_a_hold_by_someone_else_is_respected_whenever_it_comes():
    site = site_with("a,b,c")
    site.pool.submit(1, 600, requirements=only("b"))
    site.client.ask(HoldRequest(["a"], "fan"))
    site.run(20)
    run = Run(site, most=3)
    site.run_until(lambda: run.ran)
    site.client.ask(HoldRequest(["b", "c"], "disk"))
    assert run.finish() == {"a": Stage.SKIPPED, "b": Stage.SKIPPED, "c": Stage.DONE}
    assert [[hold.reason for hold in site[n].holds] for n in "abc"] == [["fan"], ["disk"], ["disk"]]
    assert site["a"].maintenance == site["b"].maintenance == ()


def test_nodes_without_a_gate_are_served_as_soon_as_they_are_empty():
    site = site_with("a,b", "c", gate=False)
    site.pool.submit(30, 200, requirements=only("a"))
    site.pool.submit(1, 900, requirements=only("b"))
    site.run(100)
    run = Run(site, stages=(Stage.RUNNING, Stage.REBOOTING, Stage.CHECKING))
    assert set(run.finish().values()) == {Stage.DONE}
    assert list(dict.fromkeys(run.ran)) == ["c", "b", "a"]
    assert (run.most_held, site.pool.evictions, site.seen(EventKind.GATE_FAILED)) == (1, [], [])
    site.run(30)
    assert not any(node.drained for node in site.pool.nodes.values())


def test_a_node_without_a_gate_stays_drained_after_a_failure_until_it_is_released():
    site = site_with("a", gate=False)
    assert Run(site, {(Stage.RUNNING, "a"): 1}).finish() == {"a": Stage.FAILED}
    [job] = site.pool.submit()
    site.restart()
    site.run(1800)
    assert job.started is None
    site.client.ask(ReleaseRequest(["a"]))
    site.run_until(lambda: job.started, within=120)


def test_a_node_that_has_no_gate_and_takes_no_drain_is_skipped():
    site = site_with("a", gate=False, link="loses_requests")
    run = Run(site)
    assert (run.finish(), run.ran, held(site)) == ({"a": Stage.SKIPPED}, [], [])
    assert "took no drain" in run.rollout.ends["a"].output


def test_a_machine_that_is_released_under_a_command_is_not_rebooted():
    site = site_with("a")
    run = Run(site, stages=(Stage.RUNNING, Stage.REBOOTING))
    site.run_until(lambda: run.ran)
    site.client.ask(ReleaseRequest(["a"]))
    assert (run.finish(), run.ran) == ({"a": Stage.FAILED}, ["a"])


def test_a_stop_finishes_what_has_begun_and_gives_back_what_drains():
    site = site_with("a,b,c")
    site.pool.submit(2, 3000, requirements=only("b", "c"))
    site.run(60)
    run = Run(site, most=2)
    site.run_until(lambda: run.ran)
    assert held(site) == ["a", "b"]
    run.rollout.stop()
    assert (run.finish(), run.rollout.waiting, held(site)) == ({"a": Stage.DONE}, {"b", "c"}, [])


def test_a_long_silence_of_the_daemon_fails_no_machine():
    site = site_with("a,b")
    run = Run(site, stages=(Stage.RUNNING, Stage.REBOOTING))
    site.run_until(lambda: len(run.ran) == 2)
    site.is_deaf = True
    site.run(900)
    site.restart()
    site.is_deaf = False
    assert set(run.finish().values()) == {Stage.DONE}
    assert (run.ran, site.names(State.UP)) == (["a", "a", "b", "b"], ["a", "b"])


def capped(up, asleep, settings=""):
    pool = nodes(up)
    for node in pool.nodes.values():
        pool.power_on(node)
    pool.add(asleep, boot=30)
    return SimulatedSite(pool, WATTS + settings, "max_watts = 400")


def test_a_sleeper_for_which_a_cap_has_no_room_is_skipped_and_given_back():
    site = capped("a,b", "c")
    run = Run(site)
    assert run.finish() == {"a": Stage.DONE, "b": Stage.DONE, "c": Stage.SKIPPED}
    assert "a power cap has no room" in run.rollout.ends["c"].output
    assert (held(site), site["c"].state) == ([], State.ASLEEP)


def test_sleepers_take_turns_in_the_room_that_a_cap_has_for_one():
    run = Run(capped("a", "b,c,d", group("g", "*")), most=2)
    assert set(run.finish().values()) == {Stage.DONE}


def test_a_machine_that_is_released_under_a_command_stays_on_until_that_ends():
    site = SimulatedSite(switched_on("a"), WATTS + group("g", "*"))
    run = Run(site)
    site.run_until(lambda: run.ran)
    site.client.ask(ReleaseRequest(["a"]))
    site.client.ask(SleepRequest(["a"]))
    assert run.finish() == {"a": Stage.FAILED}  # The command itself checks that the node is up.
    site.run(120)
    assert site.powered() == []


def test_a_turn_that_an_outage_overtakes_is_skipped_before_any_command():
    site = site_with("a")
    site.pool.submit(1, 10**5)
    site.run(60)
    run = Run(site)
    site.run(60)
    now = site.clock.now()
    site.client.ask(OutageRequest(start=now + 300, end=now + 900, evict=True))
    assert (run.finish(), run.ran) == ({"a": Stage.SKIPPED}, [])


def test_a_run_that_was_killed_after_its_reboot_acted_does_not_reboot_again():
    site = site_with("a")
    first = Run(site, stages=(Stage.REBOOTING,))
    site.run_until(lambda: first.ran)
    first.task.cancel()
    second = Run(site, stages=(Stage.REBOOTING,))
    assert (second.finish(), second.ran) == ({"a": Stage.DONE}, [])


def test_a_reboot_goes_ahead_after_an_update_that_has_stopped_the_startd():
    site = site_with("a")
    run, node = Run(site, stages=(Stage.RUNNING, Stage.REBOOTING)), site.pool["a"]

    async def command(argv, _timeout):
        if argv[0] is Stage.RUNNING:
            site.pool.shut_down(node)
        else:
            site.pool.cut(node)
            site.pool.power_on(node)
        return Finished(0, "", False)

    run.rollout._rules = TurnRules(3600, 300, command)
    assert run.finish() == {"a": Stage.DONE}


@pytest.mark.slow
@pytest.mark.parametrize("stages", [(Stage.RUNNING,), (Stage.RUNNING, Stage.REBOOTING)])
def test_a_patch_that_breaks_the_health_check_stops_at_the_first_machine(stages):
    class BreakingRun(Run):
        async def command(self, argv, timeout):
            site.pool.set_sick(site.pool[argv[1]], True)
            return await super().command(argv, timeout)

    site = site_with("a,b,c", warm_up=10)
    run = BreakingRun(site, stages=stages, stop_after=1)

    assert run.finish()["a"] is Stage.FAILED
    assert (set(run.ran), held(site)) == ({"a"}, ["a"])
    assert "Healthy is true" in run.rollout.ends["a"].output


def test_a_machine_that_was_unhealthy_before_its_turn_may_be_so_afterwards():
    site = site_with("a")
    site.pool.set_sick(site.pool["a"], True)

    assert Run(site).finish() == {"a": Stage.DONE}


def test_a_machine_returns_to_service_only_after_its_warm_up():
    site = site_with("a", warm_up=200)
    site.run(300)

    assert Run(site, stages=(Stage.RUNNING, Stage.REBOOTING)).finish() == {"a": Stage.DONE}
    assert site.pool["a"].healthy
