import pytest

from roosterd.core.enums import EventKind, State
from roosterd.core.lifecycle.transitions import MACHINE, move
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


def test_a_step_outside_the_table_is_refused_and_takes_its_whole_turn_back():
    sim = start(nodes("n1"))

    with pytest.raises(AssertionError, match="cannot lead"), sim.engine.deciding() as pool_state:
        pool_state.update(sim["n1"], failures=2)
        move(pool_state, sim["n1"], EventKind.STARTED, State.WAKING)

    assert (sim["n1"].state, sim["n1"].failures) == (State.ASLEEP, 0)
    assert sim.engine.take_committed() == ([], [])
