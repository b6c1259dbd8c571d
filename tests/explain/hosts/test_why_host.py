from roosterd.control.reports.events import events_report
from roosterd.control.reports.pool import status_report
from roosterd.core.enums.events import EventKind
from roosterd.core.enums.machines import State
from roosterd.core.enums.power import Method
from roosterd.core.lifecycle import commands
from roosterd.core.lifecycle.wake.planner_input import availability
from roosterd.core.model.machine import Nic
from roosterd.core.model.service import Hold
from roosterd.core.policy import MachineRules, Policy
from roosterd.explain.hosts import why_host
from roosterd.explain.hosts.verdict import HostFacts


def why(sim, name):
    report = status_report(sim.engine, [name])
    available = availability(sim.pool_state, sim[name])
    rules = sim.pool_state.rules(sim[name])
    facts = HostFacts(report.machines[0], report, rules, available, daemon_running=True)
    return why_host.explain(facts, events_report(sim.engine, [name]).events)


def test_each_failed_wake_is_shown_with_its_diagnosis(sim_pool, simulate):
    sim_pool.add("n1", bmc="refusing")
    sim = simulate(
        Policy(default_rules=MachineRules(methods=(Method.IPMI,), status_method=Method.IPMI))
    )
    sim_pool.submit(1)
    sim.run_until(lambda: sim.names(State.BACKOFF))
    assert "After 2 more failed wakes it is quarantined" in why(sim, "n1").next

    sim.run_until(lambda: sim.names(State.QUARANTINED))
    answer = why(sim, "n1")
    assert answer.verdict.endswith("its last wake failed, credentials refused.")
    assert [wake.outcome for wake in answer.facts["wakes"]] == ["failed"] * 3
    assert sum("ipmi failed, credentials refused" in line for line in answer.evidence) == 3
    assert answer.remedy.endswith("run `roosterd release n1`.")


def test_a_wake_whose_jobs_were_removed_says_so(sim_pool, simulate):
    sim_pool.add("n1")
    sim = simulate()
    sim_pool.submit(1, user="bob")
    sim.run_until(lambda: sim.names(State.WAKING))
    assert "for 1 job of bob" in why(sim, "n1").verdict

    sim_pool.remove_idle_jobs()
    sim.run_until(lambda: sim.seen(EventKind.UNUSED))
    answer = why(sim, "n1")
    assert "ran nothing: its jobs had started elsewhere, or were removed" in answer.verdict
    assert answer.facts["wakes"][-1].reason == "jobs_gone"


def test_a_hold_without_a_gate_is_not_passed_off_as_in_force(sim_pool, simulate):
    sim_pool.add("n1", up=True, gate=False)
    sim = simulate()
    sim.run(30)
    sim.command(commands.drain, "n1", Hold("new fans", "admin"))
    sim.run(30)
    answer = why(sim, "n1")
    assert "Held by admin: new fans" in answer.evidence
    assert answer.next.startswith("Jobs may still start on it")
    assert "execute-node.conf" in answer.remedy


def test_machines_that_no_job_will_wake(sim_pool, simulate):
    sim_pool.add("nameless", nic=Nic())
    [gone] = sim_pool.add("gone", up=True)
    sim = simulate()
    sim.run(30)
    sim_pool.shut_down(gone)
    sim.run_until(lambda: sim.names(State.MISSING))
    assert "no usable MAC" in why(sim, "nameless").next
    assert "vanished without going to sleep" in why(sim, "gone").verdict
    assert "roosterd wake gone" in why(sim, "gone").remedy
