import json
import subprocess
import sys
from html.parser import HTMLParser

import pytest

from roosterd.control.replies.events import EventReport
from roosterd.control.reports.events import events_report
from roosterd.core.classads.ad import Ad
from roosterd.core.enums.events import EventKind, EventReason
from roosterd.core.enums.machines import State
from roosterd.core.lifecycle import commands
from roosterd.core.model.service import Hold
from roosterd.explain.jobs.job_ids import JobId
from roosterd.explain.jobs.job_search import FoundJob
from roosterd.explain.timeline import job_timeline, timeline_page
from roosterd.explain.timeline.entries import entry
from roosterd.explain.timeline.event_text import sentence
from tests.realpool.daemon import PROGRAM


def event(number, at, kind, machine, wake_id=None, reason="", **detail):
    return EventReport(number, at, EventKind(kind), machine, reason, wake_id, None, detail)


def test_a_job_s_timeline_has_its_own_machine_and_the_wakes_that_let_it_down():
    ours = {"reason": "demand", "jobs": 3, "users": ["bob"], "job_ids": ["ap#7.0 ... 7.2"]}
    theirs = ours | {"job_ids": ["other#7.0 ... 7.2"]}
    failure = {"reason": "no_answer", "blamed": True, "failures": 1}
    log = [
        event(1, 101, "queued", "dead", 1, **ours),
        event(2, 101, "queued", "sibling", 2, **ours),
        event(3, 101, "queued", "unrelated", 3, **theirs),
        event(4, 150, "failed", "dead", 1, **failure),
        event(5, 150, "failed", "unrelated", 3, **failure),
        event(6, 151, "queued", "mine", 4, **ours),
        event(7, 200.5, "up", "mine", 4, "woken", seconds=49),
        event(8, 400, "asleep", "mine", reason="hibernated"),
        event(9, 900, "queued", "mine", 5, **theirs),
    ]
    ad = """[User = "bob"; QDate = 100; JobCurrentStartDate = 200; JobStatus = 4;
        EnteredCurrentStatus = 300; LastRemoteHost = "slot1_1@mine"]"""
    shown = job_timeline.of_job(FoundJob(JobId("ap", 7, 1), Ad.parse(ad), {}), log)
    assert [f"{each.machine} {each.step}".strip() for each in shown] == [
        "submitted",
        *("dead assigned", "dead failed"),
        *("mine assigned", "mine joined", "mine job_started", "mine finished", "mine asleep"),
    ]


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.texts = set(), []
        self.feed(html)

    def handle_starttag(self, tag, attrs):
        self.tags.add(tag)

    def handle_data(self, data):
        self.texts.append(data)


def test_the_page_has_a_lane_for_each_machine_and_text_stays_text(sim_pool, simulate):
    hostile = "</title><script>alert(1)</script>"
    sim_pool.add("n[2,10]", hibernate_after=120)
    sim = simulate()
    sim_pool.submit(1, seconds=300, user=hostile)
    sim.run_until(lambda: sim.names(State.UP))
    sim.run_until(lambda: not sim.names(State.UP))
    sim.command(commands.drain, "n2", Hold(hostile, "admin"))
    entries = [entry(each) for each in events_report(sim.engine, None).events]
    drawn = Page(timeline_page.draw(entries, sim.clock.now(), {"n3": "asleep"}))

    assert "script" not in drawn.tags
    assert sum(hostile in text for text in drawn.texts) >= 2
    assert list(dict.fromkeys(t for t in drawn.texts if t in ("n2", "n3", "n10"))) == [
        "n2",
        "n3",
        "n10",
    ]
    for state in ("waking", "running jobs", "up, idle", "asleep"):
        assert any(f": {state}\n" in text for text in drawn.texts)


@pytest.mark.slow
def test_the_command_reads_the_database_when_neither_daemon_nor_pool_is_there(
    sim_pool, simulate, tmp_path
):
    sim_pool.add("n[1-2]", cpus=1)
    sim = simulate("", tmp_path)
    sim_pool.submit(2)
    sim.run_until(lambda: not sim_pool.idle)

    def run(*words):
        env = {"ROOSTERD_STATE_DIR": str(tmp_path), "CONDOR_CONFIG": "ONLY_ENV"}
        command = [sys.executable, PROGRAM, "timeline", *words]
        return subprocess.run(command, env=env, capture_output=True, text=True)

    shown = json.loads(run("n2", "--since", "1971-01-01", "--json").stdout)
    assert {each["machine"] for each in shown["entries"]} == {"n2"}
    assert "joined" in [each["step"] for each in shown["entries"]]
    for wrong, message in (
        (("n9",), "no machine is known as n9"),
        (("--since", "soon"), "is no time"),
        (("12", "n1"), "name one job"),
    ):
        done = run(*wrong)
        assert (done.returncode, message in done.stderr) == (2, True)


@pytest.mark.parametrize("reason", EventReason)
def test_a_power_down_is_not_worded_as_a_refused_command(reason):
    for kind in ("stopping", "stop_undone", "asleep"):
        assert "try again" not in sentence(event(1, 0, kind, "n1", reason=reason))


def test_a_power_down_says_why():
    stopping = event(1, 0, "stopping", "n1", reason="idle")
    assert sentence(stopping) == "powering down: it has been idle for long enough"
