"""The real daemon is killed at the worst moments, and loses nothing."""

import contextlib

from roosterd.control import client
from tests.control import raw
from tests.end_to_end.fault_helpers import (
    assert_clean_log,
    await_start_on,
    await_trouble,
    events,
    machines,
    preloading,
    submit_for,
)
from tests.end_to_end.faults import crash_at_commit
from tests.end_to_end.faults.kill_at_random import kill_at_random
from tests.end_to_end.helpers import bmc_group, settings
from tests.end_to_end.test_monitoring import get
from tests.realpool.config import DROP_IN
from tests.telemetry.watching import samples

BOUNDARIES = ("decided", "committed", "acted")


def test_kills_at_random_moments_lose_nothing_and_break_no_limit(pool):
    kill_at_random(pool, kills=15, seed=7)


class Crashing:
    """A daemon that dies at each boundary, and a supervisor that starts it again."""

    def __init__(self, pool, toml):
        self.pool, self._reached = pool, pool.sandbox.write("boundaries", "")
        code = "import sys\nif 'run' in sys.orig_argv:\n"
        code += f"    from {crash_at_commit.__name__} import install\n"
        code += f"    install('{self._reached}')"
        self.daemon = pool.roosterd(toml, preloading(pool, code), start=False).start(wait=False)

    def until(self, condition, what):
        def supervised():
            if (ending := self.daemon.program.returncode) is not None:
                assert ending == -9, self.daemon.log()
                self.daemon.start(wait=False)
            with contextlib.suppress(client.RequestError):
                return condition()

        return self.pool.wait_until(supervised, 240, what)

    def until_machine(self, node, **fields):
        def reached():
            entry = machines(self.daemon).get(node.name, {})
            return entry if fields.items() <= entry.items() else None

        return self.until(reached, f"{node.name} has {fields}")

    def order(self, command, node, **fields):
        def given():
            return raw.ask(self.daemon.state_dir, command, hosts=[node.name], **fields)

        self.until(given, f"it takes the order to {command}")

    def assert_died_around(self, *actions):
        due = {f"{boundary} {action}" for boundary in BOUNDARIES for action in actions}
        self.until(lambda: due <= set(self._reached.read_text().splitlines()), f"it died at {due}")
        assert_clean_log(self.daemon)


def test_a_kill_at_each_boundary_of_a_wake_and_a_mark(pool):
    good = pool.add_node("good")
    dead = pool.add_node("dead", dead=True)
    pool.put_to_sleep()
    host = '[[host]]\nname = "dead"\ntimeout = "3s"\nbackoff = 0\nmax_failures = 1'
    crashing = Crashing(pool, settings('repeat = "1s"', host))
    submit_for(pool, good)
    crashing.until_machine(good, state="up")
    assert len(events(crashing.daemon, "started")) == len(good.boots) == 1

    submit_for(pool, dead)
    crashing.until_machine(dead, state="quarantined", mark="quarantined", failures=1)
    assert dead.slots()[0]["Start"] is False
    crashing.assert_died_around("on", "mark")
    pool.remove_jobs()
    crashing.order("release", dead)
    crashing.until(lambda: dead.slots()[0]["Start"] is True, "the mark is undone")


def test_a_kill_at_each_boundary_of_a_drain(pool):
    node = pool.add_node("n1", config=DROP_IN)
    crashing = Crashing(pool, settings())
    crashing.until_machine(node, state="up", gate="open")
    crashing.order("drain", node, reason="fan")
    crashing.until_machine(node, gate="closed")
    crashing.order("release", node)
    crashing.until_machine(node, gate="open", hold=None)
    crashing.assert_died_around("close_gate", "open_gate")
    pool.submit()
    await_start_on(pool, node)


def test_a_kill_at_each_boundary_of_a_power_down_undoes_it_or_completes_it(pool):
    node = pool.add_node("n1", bmc=True, config=DROP_IN)
    group = bmc_group(node, ["wol"], 'sleep_method = "ipmi"\nsleep_after = "1s"')
    crashing = Crashing(pool, settings(more=f'[sleep]\nmin_awake = 0\ntimeout = "10s"\n{group}'))
    crashing.until_machine(node, state="asleep")
    crashing.assert_died_around("fence", "unfence", "shutdown", "restore_ad")
    assert node.bmc.actions == ["shutdown"]
    crashing.until(lambda: [ad.get("Offline") for ad in node.slots()] == [True], "it has its ad")


BROKEN_PLANNER = """
import sys
if "run" not in sys.orig_argv:
    from roosterd.core.planner.planner import Planner
    def miscount(*_, **__):
        return 1 / 0
    Planner.plan = miscount
"""


def test_a_bug_in_the_planner_is_logged_with_its_traceback_and_blames_no_peer(pool):
    daemon = pool.roosterd(settings(), preloading(pool, BROKEN_PLANNER))
    assert "ZeroDivisionError" in await_trouble(daemon, "negotiation_failed", "roosterd")
    assert "in miscount" in daemon.log()
    scraped = samples(get(pool, 9400, "/metrics"))
    assert scraped["errors_total", "roosterd"] > scraped["errors_total", "collector"] == 0
