"""Collects the public names that appear only with a real pool."""

import json
import time
from concurrent.futures import ThreadPoolExecutor

from tests.release.surface import PROJECT, fields
from tests.release.surface_running import ask, event_names, variables

_SETTINGS = """
negotiation.interval = "2s"
events.hook = ["/bin/sh", "-c", "cat > {folder}/event; env > {folder}/hook"]
[[group]]
name = "deaf"
hosts = "n[1-2]"
max_booting = 1
[[host]]
name = "dead"
methods = ["command"]
command = ["true"]
timeout = "10s"
[[host]]
name = "up"
sleep_method = "command"
shutdown_command = ["true"]
"""
_STEADY_EVENTS = ("held", "released", "queued", "started", "sent", "failed")


def _on(node, extra=""):
    return f'requirements = TARGET.Machine == "{node.name}"\n{extra}'


def collect(pool):
    drop_in = (PROJECT / "config/condor/execute-node.conf").read_text()
    up = pool.add_node("up", cpus=2, config=drop_in)
    deaf, next_one, held = (pool.add_node(name, deaf=True) for name in ("n1", "n2", "n3"))
    running = pool.submit(extra=_on(up, "request_cpus = 2\nconcurrency_limits = licence"))
    pool.put_to_sleep([deaf, next_one, held])
    pool.wait_until(lambda: pool.ads('Activity == "Busy"'), what="a job runs")
    either = f'requirements = TARGET.Machine == "{deaf.name}" || Machine == "{next_one.name}"'
    jobs = {
        "running": running,
        "too large": pool.submit(extra="request_memory = 99000"),
        "unmatched": pool.submit(extra='requirements = TARGET.Arch == "VAX"'),
        "behind a running job": pool.submit(user="bob", extra=_on(up)),
        "limited": pool.submit(extra=f"{either}\nconcurrency_limits = licence"),
        "held": pool.submit(extra="hold = true"),
        "deferred": pool.submit(extra=f"deferral_time = {time.time() + 7200:.0f}"),
        "waking and queued": pool.submit(2, extra=either),
    }
    settings = _SETTINGS.format(folder=pool.dir)
    daemon = pool.roosterd(settings, env={"PYTHONPATH": str(PROJECT)}, start=False)

    def report(label, *words):
        done = daemon.cli(*map(str, words), "--json", check=False)
        assert done.stdout, done.stderr
        value = json.loads(done.stdout)
        codes = {f"{label}: check {each.get('check')}" for each in value.get("findings", ())}
        if "job" in value:
            codes.add(f"{label}: reason is {value.get('reason')}")
        return codes | fields(label, value)

    def is_under_way():
        machines = ask(daemon.state_dir, "status")["machines"]
        return {"waking", "queued"} <= {m["state"] for m in machines if m["group"] == "deaf"}

    names = report("plan", "plan")
    daemon.start()
    ask(daemon.state_dir, "wake", hosts=["dead"])
    pool.wait_until(is_under_way, what="one machine wakes and another is queued")
    ask(daemon.state_dir, "drain", hosts=["n3"], reason="fan")
    daemon.cli("drain", "up", "--reason", "fan")
    closed = pool.wait_until(lambda: pool.ads("RoosterdGateOpen =?= false"), what="a gate closes")
    hidden = f'Machine == "{held.name}" && Start =?= false'
    marked = pool.wait_until(lambda: pool.ads(hidden), what="a sleeper is marked")
    for label, ad in (("held startd", closed[0]), ("marked ad", marked[0])):
        names |= {f"{label}: {name}" for name in ad if name.startswith("Roosterd")}
    names.add(f"held startd: RoosterdHold is {closed[0].get('RoosterdHold')}")
    names.add(f"marked ad: RoosterdMark is {marked[0].get('RoosterdMark')}")
    status = ask(daemon.state_dir, "status")
    names |= report("status", "status")
    daemon.cli("release", "up")
    pool.wait_until(lambda: not pool.ads("RoosterdGateOpen =?= false"), what="the gate opens")

    questions = [(f"why JOB, {label}", "why", job) for label, job in jobs.items()]
    questions += [("why HOST", "why", "n1"), ("doctor", "doctor")]
    questions += [("timeline JOB", "timeline", jobs["waking and queued"])]
    with ThreadPoolExecutor(3) as threads:
        names = names.union(*threads.map(lambda question: report(*question), questions))
    hook = pool.wait_until(lambda: variables(pool.dir / "hook"), what="the hook runs")
    names |= {f"hook: {name}" for name in hook}
    names |= fields("hook input", json.loads((pool.dir / "event").read_text()))
    wakes = [machine["wake"] for machine in status["machines"] if machine["wake"]]
    keys = [share.get("job_class", "") for wake in wakes for share in wake["jobs"]]
    for verdict in ask(daemon.state_dir, "job_classes", keys=keys)["job_classes"].values():
        names |= {n for n in fields("socket job_classes", verdict) if "jobs." not in n}
    for event in ask(daemon.state_dir, "events")["events"]:
        if event["kind"] in _STEADY_EVENTS:
            names |= event_names(event["kind"], event["reason"], event["detail"])
    return names
