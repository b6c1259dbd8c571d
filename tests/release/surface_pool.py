"""Collects the public names that appear only with a real pool."""

import json
import time
from concurrent.futures import ThreadPoolExecutor

from tests.release.surface import PROJECT, fields
from tests.release.surface_running import event_names, order_names, variables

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
# These steps of a timeline come in every run. Each has the kind of its event.
_STEADY_EVENTS = {
    "held": "held",
    "released": "released",
    "assigned": "queued",
    "waking": "started",
    "sent": "sent",
    "failed": "failed",
}
_ORDERS = (
    "outage --all --from 2099-03-01T06:00 --to 2099-03-01T14:00 --json",
    "outage --cancel --json",
    "outage up --from now --to 2099-03-01T14:00 --dry-run --json",
    "maintain up --reason kernel --run true --dry-run --json",
    "maintain n3 --reason kernel --run true --json",
    "wake n3 --cancel --json",
    "retire n3 --json",
)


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

    def order(words):
        return order_names(words, daemon.cli(*words.split(), check=False))

    def is_under_way():
        machines = daemon.json("status")["machines"]
        return {"waking", "queued"} <= {m["state"] for m in machines if m["group"] == "deaf"}

    def gates():
        return [m["gate"] for m in daemon.json("status", "up")["machines"]]

    names = report("plan", "plan")
    daemon.start()
    daemon.cli("wake", "dead", "--no-wait")
    pool.wait_until(is_under_way, what="one machine wakes and another is queued")
    names |= order("drain n3 --reason fan --json")
    daemon.cli("drain", "up", "--reason", "fan")
    closed = pool.wait_until(lambda: pool.ads("RoosterdGateOpen =?= false"), what="a gate closes")
    hidden = f'Machine == "{held.name}" && Start =?= false'
    marked = pool.wait_until(lambda: pool.ads(hidden), what="a sleeper is marked")
    for label, ad in (("held startd", closed[0]), ("marked ad", marked[0])):
        names |= {f"{label}: {name}" for name in ad if name.startswith("Roosterd")}
    names.add(f"held startd: RoosterdHold is {closed[0].get('RoosterdHold')}")
    names.add(f"marked ad: RoosterdMark is {marked[0].get('RoosterdMark')}")
    names |= report("status", "status")
    daemon.cli("release", "up")
    pool.wait_until(lambda: not pool.ads("RoosterdGateOpen =?= false"), what="the gate opens")
    pool.wait_until(lambda: "closed" not in gates(), what="roosterd has seen it open")

    questions = [(f"why JOB, {label}", "why", job) for label, job in jobs.items()]
    questions += [("why HOST", "why", "n1"), ("doctor", "doctor")]
    questions += [("timeline JOB", "timeline", jobs["waking and queued"])]
    with ThreadPoolExecutor(3) as threads:
        names = names.union(*threads.map(lambda question: report(*question), questions))
    hook = pool.wait_until(lambda: variables(pool.dir / "hook"), what="the hook runs")
    names |= {f"hook: {name}" for name in hook}
    names |= fields("hook input", json.loads((pool.dir / "event").read_text()))
    for entry in daemon.json("timeline")["entries"]:
        if kind := _STEADY_EVENTS.get(entry["step"]):
            names |= event_names(kind, entry["reason"], entry["detail"])

    for words in _ORDERS:
        names |= order(words)
    pool.wait_until(lambda: pool.ads("RoosterdActive", "generic"), what="it has an ad")
    elsewhere = pool.roosterd(env=daemon.env, start=False)
    names |= fields("status, on another host", {"remote": elsewhere.json("status")["remote"]})
    daemon.stop()
    names |= order("release --all-marks --json")
    trial = pool.roosterd("dry_run = true", env=daemon.env)
    return names | fields("status, in a trial", {"trial": trial.json("status")["trial"]})
