"""One turn of the rooster cycle, and the way back for what its acts report."""

from roosterd.core import breaker, holds, marks, queueing, sleeping, waking
from roosterd.core.acts import Chore, Errand, Marks, Switch
from roosterd.core.ledger import Ledger
from roosterd.core.model import Outcome
from roosterd.core.plan import Plan
from roosterd.core.terms import State


def turn(ledger: Ledger, plan: Plan | None = None) -> None:
    """`plan` is given when it was made just now. Only then does it start or stop anything."""
    holds.follow_configuration(ledger)
    if plan:
        holds.adopt(ledger)
        queueing.apply(ledger, plan)
    waking.settle_overdue(ledger)
    breaker.lapse(ledger)
    waking.end_rests(ledger)
    waking.start_queued(ledger, just_planned=plan is not None)
    waking.send_orders(ledger)
    holds.tend_gates(ledger)
    if plan:
        if not ledger.policy.dry_run:
            sleeping.begin(ledger, plan)
        sleeping.remove_stray_fences(ledger)
        ledger.forget_pace()
    sleeping.proceed(ledger)
    marked = [
        ledger.machines[n] for n, s in ledger.sightings.items() if s.mark or not s.marks_agree
    ]
    marks.reconcile(ledger, {m.name: m for m in (*ledger.attended(), *marked)}.values())


def watched(ledger: Ledger) -> frozenset[str]:
    """The machines that cannot wait for the next whole census."""
    return frozenset(
        m.name
        for m in ledger.attended()
        if m.state is State.WAKING or m.hold or m.gated or m.stop or m.arrival or m.restore_ad
    )


def switched(ledger: Ledger, act: Switch, outcome: Outcome) -> None:
    if act.wake_id is None:
        sleeping.take_outcome(ledger, act, outcome)
    else:
        waking.take_outcome(ledger, act, outcome)


def ran(ledger: Ledger, errand: Errand, error: str) -> None:
    if machine := ledger.machines.get(errand.machine):
        if errand.chore in (Chore.CLOSE_GATE, Chore.OPEN_GATE):
            holds.take_outcome(ledger, machine, errand.chore, error)
        elif errand.chore in (Chore.FENCE, Chore.FENCE_AND_HIBERNATE, Chore.UNFENCE):
            sleeping.take_errand(ledger, machine, errand.chore, error)


def marked(ledger: Ledger, took: bool) -> None:
    ledger.wants_plan |= ledger.may_mark and not took
    ledger.may_mark = took
    if took:
        ledger.forget_pace(Marks)
