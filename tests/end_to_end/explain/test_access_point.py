"""`why`, `status` and `timeline` for a user on another host, who may only read the pool."""

import json

import pytest

from roosterd.store.database import Store
from tests.end_to_end.helpers import await_plans, await_starts, await_state, logged, settings
from tests.end_to_end.service.test_maintenance import await_gate
from tests.realpool.config import DROP_IN
from tests.realpool.daemon import PROGRAM
from tests.realpool.secured_pool import Installed


class AccessPoint:
    def __init__(self, pool):
        nowhere = {"ROOSTERD_STATE_DIR": str(pool.dir / "nowhere")}
        self.pool, self.env = pool, pool.token("carol", ["READ"]) | nowhere

    def cli(self, *words, check=True):
        return self.pool.run([PROGRAM, *map(str, words)], env=self.env, check=check)

    def json(self, *words):
        return json.loads(self.cli(*words, "--json", check=False).stdout or "{}")

    def await_reason(self, job, reason):
        def answered():
            return answer if (answer := self.json("why", job)).get("reason") == reason else None

        return self.pool.wait_until(answered, 60, f"why {job} says {reason}")


@pytest.fixture
def user(pool):
    return AccessPoint(pool)


def only(node):
    return f'requirements = Machine == "{node.name}"'


def test_holds_limits_and_wakes_are_told_truly_and_with_a_users_remedy(pool, user):
    held = pool.add_node("held", config=DROP_IN)
    slow, other = pool.add_sleepers(["slow", "other"])
    slow.boot = 40
    more = '[rooster]\nmax_booting = 1\n[[group]]\nname = "lab"\nhosts = "slow,other"'
    daemon = pool.roosterd(settings('timeout = "120s"', more))
    await_gate(daemon, held, "open")
    daemon.cli("drain", "held", "--reason", "new DIMMs")
    first, second = pool.submit(extra=only(held)), pool.submit(extra=only(slow))
    await_state(daemon, slow, "waking")
    third = pool.submit(extra=only(other), user="bob")

    waking = user.await_reason(second, "waking")
    assert waking["machines"] == [slow.name]
    rest = float(pool.condor("condor_config_val", "NEGOTIATOR_CYCLE_DELAY").stdout)
    assert waking["starts_at"] - waking["due_at"] == pytest.approx(rest / 2, abs=0.01)
    assert "The job should start in about" in user.cli("why", second).stdout
    queued = user.await_reason(third, "queued")
    assert (queued["limit"], queued["remedy"]) == ("max_booting", "Nothing to do but wait.")
    user.await_reason(first, "held")
    told = user.cli("why", first)
    assert "held by root: new DIMMs" in told.stdout
    assert "roosterd release" not in told.stdout and "not running" not in told.stdout + told.stderr
    assert "new DIMMs" in user.cli("why", "held").stdout

    def rows(status):
        same = ("name", "group", "holds", "jobs_running")
        return [[m[key] for key in same] for m in status["machines"]]

    # A job may start between the two answers.
    pool.wait_until(lambda: rows(user.json("status")) == rows(daemon.json("status")), 60)
    there = user.json("status")
    assert (there["running"], there["machines"][0]["boots"]) == (True, 0)
    assert user.cli("status", "@lab", "--names").stdout == "other.pool.test,slow.pool.test\n"
    assert "give this command there" in user.cli("report", check=False).stderr

    await_starts(pool, 1)
    pool.wait_until(lambda: "joined" in user.cli("timeline", second).stdout, what="it has joined")
    steps = [entry["step"] for entry in user.json("timeline", second)["entries"]]
    assert steps == [entry["step"] for entry in daemon.json("timeline", str(second))["entries"]]
    daemon.stop()
    stopped = user.cli("status", check=False)
    assert (stopped.returncode, "roosterd is not running" in stopped.stdout) == (1, True)
    assert "new DIMMs" in stopped.stdout


def test_without_the_right_to_an_ad_what_is_unknown_is_called_unknown(pool, user):
    (node,) = pool.add_sleepers(["n1"])
    pool.reconfigure("COLLECTOR.ALLOW_NEGOTIATOR = $(ALLOW_NEGOTIATOR) roosterd@*")
    daemon = pool.roosterd(settings(), env=pool.token("roosterd", ["READ", "NEGOTIATOR"]))
    daemon.cli("pause")
    job = pool.submit()
    pool.wait_until(lambda: logged(daemon, "ad_refused"), what="the daemon notices")
    found = daemon.cli("doctor", "--json", check=False).stdout
    levels = {each["check"]: each["level"] for each in json.loads(found)["findings"]}
    assert levels["rights_own_ad"] == "warning"
    assert "whether it runs on another is unknown" in user.json("why", job)["verdict"]
    assert "the collector has no ad" in user.cli("status", check=False).stderr
    assert not node.packets


def test_a_sleeper_whose_ad_cannot_be_kept_is_not_held_against_the_job(pool, user):
    pool.add_node("plain")
    gpu = pool.add_node("gpu", config="MACHINE_RESOURCE_GPUs = GPU-1", slow_shutdown=True)
    daemon = pool.roosterd(settings(), env=pool.token("reader", ["READ"]))
    await_state(daemon, gpu, "up")
    daemon.cli("pause")
    pool.put_to_sleep(gpu)
    pool.wait_until(lambda: not gpu.slots(), what="its ad is gone")
    answer = user.json("why", pool.submit(extra="request_gpus = 1"))
    assert "A machine that is switched off may have no ad" in answer["verdict"]
    assert answer["remedy"].startswith("Check whether a machine that is switched off would fit")


def test_a_database_left_on_an_access_point_hides_nothing(make_pool):
    pool = make_pool(schedds=2)
    pool.add_sleepers(["n1"])
    access_point = Installed(pool.schedds[1].host)
    access_point.state_dir.mkdir()
    Store(access_point.state_dir).close()
    daemon = pool.roosterd(settings())
    await_plans(daemon, 1)
    daemon.cli("drain", "n1", "--reason", "new fan", check=False)  # It has no gate.
    pool.wait_until(lambda: "new fan" in access_point.cli("status", check=False).stdout, 60)
    assert "runs on cm.pool.test" in access_point.cli("pause", check=False).stderr


def test_a_dag_counts_its_nodes_and_explains_the_idle_ones(pool, user):
    pool.add_node("n1")
    folder = pool.dir / "dag"
    folder.mkdir()
    folder.chmod(0o777)
    job = "executable = /bin/sleep\ntransfer_executable = false\narguments = 600\n{}\nqueue\n"
    (folder / "small.sub").write_text(job.format("request_memory = 100"))
    (folder / "large.sub").write_text(job.format("request_memory = 99000"))
    (folder / "inner.dag").write_text("JOB big2 large.sub\n")
    (folder / "all.dag").write_text(
        "JOB first small.sub\nJOB big large.sub\nJOB last small.sub\n"
        "SUBDAG EXTERNAL inner inner.dag\nPARENT first CHILD last\n"
    )
    lax = "_CONDOR_DAGMAN_USE_STRICT=0"  # DAGMan would refuse a log under /tmp.
    submit = ["condor_submit_dag", "-insert_env", lax, "all.dag"]
    pool.condor("env", "-C", folder, *submit, user="alice")

    def counted():
        answer = user.json("why", 1)
        return answer if answer.get("node_jobs") == {"idle": 2, "running": 1} else None

    answer = pool.wait_until(counted, 180, "the DAG's jobs are queued")
    (fate,) = answer["fates"]
    assert (answer["reason"], fate["jobs"], fate["reason"]) == ("dag", 2, "no_fit")
    assert fate["node"] in ("big", "big2")
    lines = user.cli("why", 1).stdout.splitlines()
    assert lines[0].startswith("Job 1.0: It is a DAG, with 2 jobs idle, 1 job running")
    assert "lower request_memory" in lines[-1] and len(lines) <= 5


@pytest.mark.parametrize("limit", ["max_materialize", "max_idle"])
def test_a_job_that_is_not_yet_materialized_is_one(pool, user, limit):
    cluster = pool.submit(50, extra=f"{limit} = 2")
    pool.wait_until(lambda: len(pool.jobs()) == 2, what="two jobs are made")
    answer = user.json("why", f"{cluster}.40")
    assert (answer["reason"], answer["materialized"], answer[limit]) == ("not_materialized", 2, 2)
    assert f"within {limit} = 2." in answer["verdict"]
    assert "48 more of the cluster's jobs" in user.cli("why", cluster).stdout
    assert "there is no job" in user.cli("why", f"{cluster}.50", check=False).stderr


def test_the_daemons_own_verdict_counts_where_other_jobs_come_first(pool, user):
    (node,) = pool.add_sleepers(["n1"])
    daemon = pool.roosterd(settings())
    daemon.cli("pause")
    first, second = pool.submit(extra="request_memory = 200\npriority = 9"), pool.submit()
    await_plans(daemon, 2)
    assert user.await_reason(first, "paused")["machines"] == [node.name]
    assert user.await_reason(second, "busy")["notes"] == []
