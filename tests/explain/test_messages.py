"""Every code has its row, its words can be filled in, and the manual lists it."""

import re
from pathlib import Path

import pytest

from roosterd.core.analysis.match_analysis import MatchAnalysis
from roosterd.core.analysis.preemption import PreemptionVerdict
from roosterd.core.enums.events import EventReason
from roosterd.core.enums.jobs import Reason
from roosterd.core.enums.machines import State
from roosterd.core.enums.service import CommandResult, GateStage
from roosterd.core.enums.wakes import Cause, Diagnosis, Limit, UnusedCause
from roosterd.core.model.machine import Machine
from roosterd.core.planner.plan import ClassResult
from roosterd.explain import messages
from roosterd.explain.jobs import idle_reasons
from roosterd.explain.jobs.preemption_messages import PREEMPTION_VERDICT
from roosterd.explain.messages import JobReason

TABLES = {
    Reason: messages.REASON,
    JobReason: messages.JOB_REASON,
    Limit: messages.LIMIT,
    Diagnosis: messages.DIAGNOSIS,
    Cause: messages.CAUSE,
    UnusedCause: messages.UNUSED_CAUSE,
    CommandResult: messages.COMMAND_RESULT,
    GateStage: messages.GATE_STAGE,
    EventReason: messages.EVENT_REASON,
    PreemptionVerdict: PREEMPTION_VERDICT,
}


@pytest.mark.parametrize("codes", TABLES)
def test_every_code_has_a_row(codes):
    assert TABLES[codes].keys() == set(codes)
    assert {type(code) for code in TABLES[codes]} == {codes}
    if codes not in (CommandResult, GateStage):
        assert all(row.text for row in TABLES[codes].values())


def test_every_failure_of_a_gate_has_words():
    for stage, row in messages.GATE_STAGE.items():
        assert bool(row.text) == bool(Machine("n1", State.UP, 0, gate_stage=stage).gate_failure)


def test_a_verdict_on_preemption_admits_what_cannot_be_known():
    for verdict, row in PREEMPTION_VERDICT.items():
        assert row.text.startswith("Cannot know") != verdict.known


def explain(jobs):
    facts = idle_reasons.IdleJobFacts(
        0, ClassResult("bob", jobs), MatchAnalysis(0, (), None), {}, {}
    )
    return idle_reasons.explain(facts)


@pytest.mark.parametrize("reason", Reason)
def test_every_reason_of_the_planner_gets_an_answer(reason):
    answer = explain({reason: 1})
    assert answer.reason == reason
    assert answer.verdict.endswith(".")
    assert answer.remedy.endswith(".")
    assert messages.REASON[reason].label


def test_reasons_are_shown_in_the_order_of_their_rows():
    answer = explain(dict.fromkeys(sorted(Reason), 1)).as_json()
    assert [fate["reason"] for fate in answer["fates"]] == list(messages.REASON)


def test_every_code_that_why_gives_is_in_the_manual():
    manual = (Path(__file__).parents[2] / "docs/guide/troubleshooting.md").read_text()
    codes = {*Reason, *JobReason, *Limit, *Diagnosis, *UnusedCause}
    assert codes - set(re.findall(r"`(\w+)`", manual)) == set()
