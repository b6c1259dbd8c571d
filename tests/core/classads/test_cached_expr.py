"""A cached expression is evaluated once for each distinct input, and knows what it reads."""

import htcondor2  # noqa: F401  (The import lets an unscoped reference reach the other ad.)

from roosterd.core.classads.ad import Ad, all_expressions
from roosterd.core.classads.cached_expr import ExprCache, Side

JOB = Ad.parse('[Wish = 2; Wanted = TARGET.Rack == Wish; Owner = "alice"]')
PLAIN = Ad.parse('[Name = "a"; Rack = 2; Start = true]')
PICKY = Ad.parse('[Name = "b"; Rack = 2; Start = Door && Owner != Banned; Door = Rack == 2]')


def expr(side, text, job=JOB):
    return ExprCache(all_expressions([PLAIN, PICKY])).for_job(job)(side, text)


def test_slots_that_agree_on_what_is_read_share_one_value():
    wanted = expr(Side.JOB, "Wanted")
    values = [wanted.value(attrs) for attrs in (PLAIN.attrs, PICKY.attrs, {"rack": "3"})]
    assert values == [True, True, False]
    assert len(wanted.cached) == 2


def test_jobs_that_agree_on_what_is_read_share_one_expression():
    exprs = ExprCache(())
    jobs = (JOB, JOB.replace({"owner": '"bob"'}), JOB.replace({"wish": "3"}))
    first, same, other = (exprs.get(Side.JOB, "Wanted", job) for job in jobs)
    assert first is same is not other


def test_only_volatile_values_are_forgotten_at_the_next_cycle():
    exprs = ExprCache(())
    steady, timed = (exprs.get(Side.SLOT, text, JOB) for text in ("Rack", "Rack < time()"))
    assert (steady.value(PLAIN.attrs), timed.value(PLAIN.attrs)) == (2, True)
    assert exprs.next_cycle()
    assert (len(steady.cached), len(timed.cached)) == (1, 0)


def test_the_inputs_are_those_of_the_one_slot_and_not_of_the_pool():
    start = expr(Side.SLOT, "Start")
    assert start.inputs(JOB, PLAIN.attrs) == {"slot start": "true"}
    assert start.inputs(JOB, PICKY.attrs) == {
        "slot door": "Rack == 2",
        "slot rack": "2",
        "slot start": "Door && Owner != Banned",
        "job owner": '"alice"',
        "banned": "undefined",
    }
