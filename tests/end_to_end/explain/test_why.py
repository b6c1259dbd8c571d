"""`why` and `timeline` on a real pool, always with a token that may only READ."""

import json
import re
import time
import zlib

from roosterd.state import image
from tests.control import raw
from tests.end_to_end.explain import preempting
from tests.end_to_end.explain.preempting import on
from tests.end_to_end.helpers import await_plans, await_starts, await_state, bmc_group, settings
from tests.realpool.daemon import PROGRAM
from tests.realpool.pool import USERS

HOSTILE = "\x1b[2J<script>alert(1)</script>"


class Reader:
    """A user who runs reading commands. A `stranger` cannot read roosterd's database."""

    def __init__(self, daemon, stranger=False):
        self.pool, self.config_file = daemon.pool, daemon.config_file
        self.env = self.pool.token("carol", ["READ"])
        self.prefix = []
        if stranger:  # The user is still root, since others may be unable to run this Python.
            self.pool.run(["chown", USERS["alice"], daemon.state_dir / "roosterd.db"])
            self.prefix = ["setpriv", "--bounding-set", "-dac_override,-dac_read_search"]

    def command(self, *words):
        return [*self.prefix, PROGRAM, *words, "--config", self.config_file]

    def run(self, *words, **options):
        return self.pool.run(self.command(*words), env=self.env, **options)

    def why(self, *words):
        return json.loads(self.run("why", *words, "--json").stdout)

    def await_why(self, subject, reason):
        def given():
            answer = self.why(subject)
            print(answer["verdict"])
            return answer if answer["reason"] == reason else None

        return self.pool.wait_until(given, 60, f"the reason for {subject} is {reason}")

    def steps(self, *words):
        return json.loads(self.run("timeline", *words, "--json").stdout)["entries"]

    def refusal(self, *words):
        done = self.run(*words, check=False)
        assert done.returncode == 2
        return done.stderr


def test_jobs_that_no_sleeper_will_run(make_pool):
    pool = make_pool(schedds=2)
    dedicated = 'DedicatedScheduler = "DedicatedScheduler@cm.pool.test"'
    pool.add_node(
        "big", cpus=4, memory=16384, config=f"{dedicated}\nSTARTD_ATTRS = DedicatedScheduler"
    )
    picky = pool.add_node("picky", config='START = TARGET.Project =?= "atlas"')
    theirs = pool.add_node("theirs", config="UNHIBERNATE = false")
    pool.put_to_sleep()
    huge = pool.submit(extra="request_memory = 99000")
    pool.submit(user="bob", schedd=1, extra='requirements = TARGET.Arch == "VAX"')
    refused, excluded = (pool.submit(extra=on(node)) for node in (picky, theirs))
    plain = pool.submit(2, extra="request_cpus = 2")
    held = pool.submit(extra="hold = true")
    wide = pool.submit(extra="universe = parallel\nmachine_count = 5")
    later = pool.submit(extra=f"deferral_time = {time.time() + 7200:.0f}")
    pool.condor("condor_qedit", held, "HoldReason", f'"{HOSTILE}"')
    reader = Reader(pool.roosterd(start=False))

    both = "ap2.pool.test#1 (bob@pool.test), cm.pool.test#1 (alice@pool.test)"
    assert both in reader.refusal("why", huge)
    assert reader.run("why", f"cm#{huge}.0").stdout.splitlines()[0] == (
        "Job 1.0: No machine that has an ad fits it: it asks for 99000 MB of memory; the largest "
        "has 16384. A machine that is switched off may have no ad."
    )
    [clause] = reader.why(1, "--schedd", "ap2.pool.test")["nearest"]["clauses"]
    assert (clause["side"], clause["machines"]) == ("job", 3)
    assert clause["values"]["slot arch"] == f'"{picky.slots()[0]["Arch"]}"'

    nearest = reader.why(refused)["nearest"]
    assert nearest["machine"] == picky.name
    assert [(c["side"], c["values"]) for c in nearest["clauses"]] == [
        ("machine", {"project": "undefined"})
    ]
    answer = reader.why(excluded)
    assert (answer["reason"], answer["machines"]) == ("excluded", [theirs.name])
    answer = reader.why(f"{plain}.1")
    assert (answer["reason"], answer["machines"]) == ("not_running", ["big.pool.test"])
    pool.remove_jobs(f"ClusterId < {plain}")
    assert reader.why(plain)["job_class"] == answer["job_class"]
    assert reader.why(wide)["slots_needed"] == 5
    assert reader.why(later)["reason"] == "deferred"
    assert "is held, so nothing is woken for it: \\x1b[2J<script>" in reader.run("why", held).stdout

    assert "no job 99.1 in the queue or history" in reader.refusal("why", "99.1")
    assert "did you mean picky?" in reader.refusal("why", "pickle")
    assert reader.why("big")["reason"] == "asleep"
    assert not any(node.packets for node in pool.nodes)


CAPS = """
MATLAB_LIMIT = 1
GROUP_NAMES = physics
GROUP_QUOTA_physics = 1
ACCOUNTANT_UPDATE_INTERVAL = 1
"""


def test_jobs_that_wait_for_others_to_end(make_pool):
    pool = make_pool(CAPS)
    up, sleeper = pool.add_node("up", cpus=5), pool.add_node("sleeper", cpus=8)
    finished = pool.submit(seconds=0, extra=on(up))
    pool.put_to_sleep([sleeper])
    pool.wait_until(pool.completions, what="the short job has finished")
    classes = {
        "concurrency_limit": ("alice", "concurrency_limits = matlab"),
        "group_quota": ("alice", "accounting_group = physics"),
        "ceiling": ("bob", ""),
        "draining": ("carol", "+Estimate = 200"),
    }
    running = [pool.submit(user=user, extra=on(up, extra)) for user, extra in classes.values()]
    pool.submit(extra=on(up))
    preempting.wait_until_running(pool, 5)
    pool.condor("condor_userprio", "-setceiling", "bob@pool.test", 1)
    waiting = {why: pool.submit(user=user, extra=extra) for why, (user, extra) in classes.items()}
    reader = Reader(pool.roosterd('[negotiation]\nrun_time = "Estimate"', start=False))

    answer = reader.why(running[0])
    assert (answer["reason"], answer["machines"]) == ("running", [up.name])
    assert reader.why(finished)["reason"] == "finished"
    assert reader.why(waiting["concurrency_limit"])["cap"] == {"name": "matlab", "size": 1}
    assert reader.why(waiting["group_quota"])["cap"] == {"name": "physics", "size": 1}
    assert reader.why(waiting["draining"])["run_time"] == 200
    assert reader.await_why(waiting["ceiling"], "ceiling")["cap"]["name"] == "bob@pool.test"


def test_a_job_is_followed_from_a_pause_to_its_machine_s_next_sleep(pool):
    n1, n2 = pool.add_sleepers("n1 n2")
    n1.deaf = n2.deaf = True  # The wake lasts until the test presses the power button.
    daemon = pool.roosterd(settings(more="[rooster]\nmax_booting = 1"))
    reader = Reader(daemon, stranger=True)
    daemon.cli("pause")
    job = pool.submit(2, seconds=4)
    pool.spawn(
        reader.command("timeline", "--follow"), reader.env, followed := pool.dir / "followed"
    )
    assert reader.why(job)["reason"] == "paused"

    daemon.cli("resume")
    await_state(daemon, n1, "waking")
    waking, queued = reader.await_why(job, "mixed")["fates"]
    assert (waking["reason"], waking["machines"]) == ("waking", [n1.name])
    assert waking["due_at"] > time.time()
    assert (queued["machines"], queued["limit"]) == ([n2.name], "max_booting")
    assert "for 1 job of alice@pool.test" in reader.why("n1")["verdict"]

    daemon.cli("drain", "n2", "--reason", HOSTILE, check=False)
    n1.power_on()
    pool.wait_until(lambda: len(pool.completions()) == 2, what="both jobs have finished")
    pool.put_to_sleep([n1])
    await_state(daemon, n1, "asleep")
    order = ["submitted", "assigned", "waking", "sent", "joined", "job_started", "idle", "asleep"]
    for subject in (f"{job}.0", "n1"):
        steps = [entry["step"] for entry in reader.steps(subject)]
        steps = steps[steps.index("submitted") :]
        assert list(dict.fromkeys(step for step in steps if step in order)) == order
    pool.wait_until(lambda: "went to sleep" in followed.read_text(), what="--follow has it all")
    assert followed.read_text().count("alice@pool.test submitted 2 jobs") == 1
    assert "\x1b" not in followed.read_text()

    assert reader.why(pool.submit(extra=on(n2)))["reason"] == "held"
    daemon.stop()
    daemon.cli("timeline", "--html", page := pool.dir / "timeline.html")
    assert "\\x1b[2J&lt;script&gt;" in page.read_text()


def test_wakes_that_fail_and_wakes_that_run_nothing(pool):
    dead, flighty = pool.add_node("dead", bmc=True), pool.add_node("flighty", boot=0)
    pool.put_to_sleep()
    pool.negotiator.kill()
    dead.bmc.user = "nobody"
    group = bmc_group(dead, ["ipmi"], "max_failures = 1")
    daemon = pool.roosterd(settings(more=group))
    reader = Reader(daemon, stranger=True)
    stuck, passed_over = pool.submit(extra=on(dead), user="bob"), pool.submit(extra=on(flighty))

    await_state(daemon, dead, "quarantined")
    answer = reader.why(stuck)
    assert (answer["reason"], answer["machines"]) == ("quarantined", [dead.name])
    [wake] = reader.why("dead")["wakes"]
    assert (wake["outcome"], wake["reason"]) == ("failed", "credentials_refused")
    [refusal] = (step for step in wake["steps"] if step["step"] == "method_failed")
    assert refusal["text"].endswith(f"credentials refused: {refusal['detail']['message']}")
    assert wake["job_ids"] == [f"cm.pool.test#{stuck}.0"]

    await_state(daemon, flighty, "up")
    assert reader.why(passed_over)["reason"] == "room"
    pool.put_to_sleep([flighty])
    assert reader.await_why(passed_over, "futile")["futile_until"] > time.time()
    assert len(flighty.boots) == 1
    assert "HIBERNATE wait longer" in reader.why("flighty")["remedy"]

    daemon.stop()
    assert Reader(daemon).why(passed_over)["reason"] == "futile"
    assert Reader(daemon).why("dead")["reason"] == "quarantined"


def test_a_machine_that_only_the_daemon_remembers(pool):
    gone = pool.add_node("gone")
    daemon = pool.roosterd(settings())
    await_state(daemon, gone, "up")
    await_plans(daemon, 1)
    gone.shut_down()
    await_state(daemon, gone, "missing")
    job = pool.submit()
    assert Reader(daemon).why(job)["machines"] == [gone.name]
    answer = Reader(daemon, stranger=True).why(job)
    assert (answer["reason"], answer["machines"], answer["notes"]) == ("missing", [gone.name], [])

    packed = image.from_lines(raw.ask(daemon.state_dir, "state")["image"]).cached_ads[gone.name]
    ads = zlib.decompress(packed).decode().lower()
    assert "hardwareaddress" in ads
    assert not re.search(r"\b(claimids?|\w*capability|_condor_priv\w*) =", ads)


def test_the_two_ways_in_which_preemption_disappoints(make_pool):
    pool = make_pool(preempting.BY_PRIORITY + preempting.PSLOT + preempting.SEES_NO_IDLE_CLAIM)
    start = "START = TARGET.Guest =!= true || time() - JobStart > 0"
    guarded = pool.add_node("guarded", cpus=2, config=preempting.REPORTS_OFTEN + start)
    ranks = "RANK = TARGET.Guest =?= true\nMAXJOBRETIREMENTTIME = 3600"
    reused = pool.add_node("reused", static=True, config=ranks)
    preempting.set_factors(pool, alice=1e5, bob=1, carol=1e8)
    pool.submit(2, extra=on(guarded))
    pool.submit(50, seconds=6, extra=on(reused))
    await_starts(pool, 3)
    wide = pool.submit(user="bob", extra=on(guarded, "+Guest = true\nrequest_cpus = 2"))
    preferred = pool.submit(user="carol", extra=on(reused, "+Guest = true"))
    reader = Reader(pool.roosterd(start=False))

    def await_verdict(job, verdict):
        def given():
            replay = reader.why(job).get("preemption")
            return replay if replay and replay["verdict"] == verdict else None

        return pool.wait_until(given, 60, f"the verdict is {verdict}")

    gates = {g["gate"]: g["outcome"] for g in await_verdict(wide, "parent_mismatch")["gates"]}
    assert (gates["preemption_requirements"], gates["match"]) == ("passed", "failed")
    assert await_verdict(preferred, "claim_reuse")["machine"] == reused.name
    shown = reader.run("why", wide, "--verbose").stdout
    assert "the final match is made on the partitionable slot" in shown.splitlines()[0]
    assert "match: SHUT" in shown
    assert not preempting.started(pool) & {wide, preferred}
