"""Every code has its row, its words can be filled in, and the manual lists it."""

import re
from pathlib import Path

import pytest

from roosterd.core.analysis.match_analysis import MatchAnalysis
from roosterd.core.analysis.preemption import PreemptionVerdict
from roosterd.core.enums.events import EventKind
from roosterd.core.enums.jobs import Reason
from roosterd.core.enums.machines import State
from roosterd.core.enums.service import CommandResult, GateStage
from roosterd.core.enums.wakes import Cause, Diagnosis, Limit, UnusedCause
from roosterd.core.model.machine import Machine
from roosterd.core.planner.plan import ClassResult
from roosterd.explain.jobs import idle_reasons
from roosterd.explain.messages.jobs import JOB_REASON, REASON, JobReason
from roosterd.explain.messages.preemption import PREEMPTION_VERDICT
from roosterd.explain.messages.service import COMMAND_RESULT, GATE_STAGE
from roosterd.explain.messages.wakes import CAUSE, DIAGNOSIS, LIMIT, UNUSED_CAUSE
from roosterd.explain.timeline.event_text import SENTENCES

TABLES = {
    Reason: REASON,
    JobReason: JOB_REASON,
    Limit: LIMIT,
    Diagnosis: DIAGNOSIS,
    Cause: CAUSE,
    UnusedCause: UNUSED_CAUSE,
    CommandResult: COMMAND_RESULT,
    GateStage: GATE_STAGE,
    PreemptionVerdict: PREEMPTION_VERDICT,
}


@pytest.mark.parametrize("codes", TABLES)
def test_every_code_has_a_row(codes):
    assert TABLES[codes].keys() == set(codes)
    assert {type(code) for code in TABLES[codes]} == {codes}
    if codes not in (CommandResult, GateStage):
        assert all(row.text for row in TABLES[codes].values())


def test_every_kind_of_event_has_its_sentence_but_those_that_are_all_details():
    assert set(EventKind) - SENTENCES.keys() == {EventKind.CONFIGURED, EventKind.CLOCK_STEPPED}


def test_every_failure_of_a_gate_has_words():
    for stage, row in GATE_STAGE.items():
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
    assert REASON[reason].label


def test_reasons_are_shown_in_the_order_of_their_rows():
    answer = explain(dict.fromkeys(sorted(Reason), 1)).as_json()
    assert [fate["reason"] for fate in answer["fates"]] == list(REASON)


def test_every_code_that_why_gives_is_in_the_manual():
    manual = (Path(__file__).parents[2] / "docs/guide/troubleshooting.md").read_text()
    codes = {*Reason, *JobReason, *Limit, *Diagnosis, *UnusedCause}
    assert codes - set(re.findall(r"`(\w+)`", manual)) == set()
