"""Messages that could easily say what is not so."""

import pytest

from roosterd.control.reports.events import events_report
from roosterd.control.reports.pool import status_report
from roosterd.control.requests import (
    HoldRequest,
    StatusRequest,
    WakeRequest,
)
from roosterd.core.analysis.match_analysis import MatchAnalysis
from roosterd.core.enums.events import EventKind
from roosterd.core.enums.jobs import Reason
from roosterd.core.lifecycle import commands
from roosterd.core.planner.plan import ClassResult
from roosterd.explain import answer_text
from roosterd.explain.hosts import why_host
from roosterd.explain.hosts.verdict import HostFacts
from roosterd.explain.jobs import idle_reasons
from roosterd.explain.messages.preemption import PREEMPTION_VERDICT
from roosterd.explain.timeline import event_text
from tests.core.lifecycle.simulated import BMC_ONLY, nodes, start, until
from tests.simulation.simulated_site import SimulatedSite


def test_a_machine_whose_power_was_cut_is_not_said_to_have_power():
    pool = nodes("n1", hung=True)
    pool.submit()
    sim = start(pool, **BMC_ONLY, max_failures=1, off_on_quarantine=True)
    until(sim, EventKind.POWER_CUT)
    status, events = status_report(sim.engine), events_report(sim.engine, None).events
    rules = sim.pool_state.rules(sim["n1"])
    answer = why_host.explain(HostFacts(*status.machines, status, rules, None, True), events)
    assert answer.verdict.endswith("roosterd has since cut its power.")
    assert "switch it on" in answer.remedy


def test_a_wake_that_is_only_queued_is_not_counted_as_waking():
    site = SimulatedSite(nodes("a,b", boot=500), rooster="max_booting = 1")
    site.client.ask(WakeRequest(["a", "b"]))
    site.pool.submit(2)
    site.run(60)
    assert site.client.ask(StatusRequest()).idle_jobs == {"waking": 1, "queued": 1}


def test_a_machine_that_was_never_seen_is_not_said_to_lack_the_drop_in():
    site = SimulatedSite(nodes("bare", gate=False), '[[host]]\nname = "new"')
    results = site.client.ask(HoldRequest(["bare", "new"], "rack move")).results
    assert results == {"bare": "held_without_gate", "new": "held"}


def test_a_story_of_failures_has_a_sentence_for_every_step():
    pool = nodes("n1", dead=True)
    pool.submit()
    sim = start(pool, max_failures=2)
    until(sim, EventKind.QUARANTINED)
    sim.command(commands.release, "n1")
    sim.command(commands.pause)
    told = [event_text.sentence(event) for event in events_report(sim.engine, None).events]
    assert {"jobs can wake it again", "its failures were cleared by admin", "paused by admin"} <= {
        *told
    }


def answer_for(jobs, fitting=()):
    analysis, available = MatchAnalysis(9, fitting, None), dict.fromkeys(fitting, Reason.ROOM)
    facts = idle_reasons.IdleJobFacts(0, ClassResult("bob", jobs), analysis, available, {})
    return idle_reasons.explain(facts)


def test_busy_names_the_machines_and_not_examined_blames_none():
    busy = answer_for({Reason.BUSY: 1}, ("n1", "n2"))
    assert answer_text.in_brief(busy, "") == [
        "Every machine that fits it is full or spoken for.",
        "  Machines that fit: n[1-2].",
        "Remedy: Wait for a job to end, or add machines.",
    ]
    unexamined = answer_for({Reason.NOT_EXAMINED: 1})
    assert "raise negotiation.budget" in unexamined.remedy and not unexamined.evidence
    assert unexamined.for_a_user().remedy == "Ask again in a minute."


def test_the_most_mixed_answer_has_five_lines():
    assert len(answer_text.in_brief(answer_for(dict.fromkeys(Reason, 1)), "")) == 5


@pytest.mark.parametrize("reason", Reason)
def test_a_user_is_not_told_to_do_an_administrators_work(reason):
    remedy = answer_for({reason: 1}).for_a_user().remedy.partition("Your administrator can")[0]
    orders = ("roosterd ", "negotiation.", "rooster.", "raise", "add machines", "NegotiatorLog")
    assert not [word for word in orders if word in remedy]


def test_no_remedy_names_a_missing_placeholder():
    remedies = [answer_for({reason: 1}).for_a_user().remedy for reason in Reason]
    remedies += [row.for_users for row in PREEMPTION_VERDICT.values()]
    assert not [remedy for remedy in remedies if "{" in remedy]
