import pytest

from roosterd.core.enums.events import EventKind
from roosterd.core.enums.machines import State
from roosterd.core.enums.service import GateStage, PowerDownStage
from roosterd.core.lifecycle import commands
from roosterd.core.lifecycle.transitions import GATE, MACHINE, POWER_DOWN, move, move_gate
from roosterd.core.model.service import Hold
from roosterd.errors import StoreError
from tests.core.lifecycle.simulated import nodes, start, until


def test_every_change_of_state_is_an_event_with_its_wake():
    pool = nodes("n1", hibernate_after=30)
    pool.submit(seconds=20)
    sim = start(pool)

    until(sim, EventKind.ASLEEP)

    moves = {by for _, by, _ in MACHINE}
    assert [(e.state, e.reason, e.wake_id) for e in sim.events if e.kind in moves] == [
        (State.QUEUED, "demand", 1),
        (State.WAKING, "demand", 1),
        (State.UP, "woken", 1),
        (State.ASLEEP, "hibernated", None),
    ]


@pytest.mark.parametrize("state", sorted(set(State) - {State.UP}))
def test_coming_up_is_a_way_out_of_every_state(state):
    assert any(state in sources for sources, by, _ in MACHINE if by is EventKind.UP)


def test_a_step_outside_the_table_is_refused_and_takes_its_whole_transaction_back():
    sim = start(nodes("n1"))

    with pytest.raises(AssertionError, match="cannot lead"), sim.engine.deciding() as pool_state:
        pool_state.update(sim["n1"], failures=2)
        move(pool_state, sim["n1"], EventKind.STARTED, State.WAKING)

    assert (sim["n1"].state, sim["n1"].failures) == (State.ASLEEP, 0)
    assert sim.engine.take_committed() == ([], [])


@pytest.mark.parametrize(("table", "stages"), [(POWER_DOWN, PowerDownStage), (GATE, GateStage)])
def test_every_stage_has_a_row_and_a_way_in(table, stages):
    reached = {stage for targets in table.values() for stage in targets}
    assert set(table) == reached | {next(iter(stages))} == set(stages)


def test_a_gate_that_was_never_closed_cannot_be_reopened():
    sim = start(nodes("n1"))
    with pytest.raises(AssertionError, match="cannot lead"), sim.engine.deciding() as pool_state:
        move_gate(pool_state, sim["n1"], GateStage.OPENING)


def test_after_a_rollback_the_state_is_what_a_new_process_would_load():
    pool = nodes("n[1-3]")
    pool.submit(3)
    sim = start(pool, max_unhibernate=1)
    with pytest.raises(StoreError), sim.engine.deciding() as pool_state:
        commands.drain(pool_state, sim["n2"], Hold("fan", "admin"))
        commands.pause(pool_state, "admin")
        raise StoreError("the disk is full")
    rolled_back = sim.pool_state
    sim.restart()
    not_restored = ("now", "proven", "plan", "plan_wanted", "timers")
    for name, value in vars(sim.pool_state).items():
        assert name in not_restored or getattr(rolled_back, name) == value, name
