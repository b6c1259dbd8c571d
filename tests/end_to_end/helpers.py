"""What the stories about the real daemon share."""

import json
import shutil

from tests.peer_helpers import SYSTEM_PATH, need


def settings(wake="", more=""):
    return f'[negotiation]\ninterval = "2s"\n[wake]\n{wake}\n{more}\n'


def machine(daemon, node):
    """Returns the machine's entry in `status`, or an empty one."""
    found = (m for m in daemon.status()["machines"] if m["name"] == node.name)
    return next(found, {"state": None})


def await_state(daemon, node, state, timeout=120):
    return _await_field(daemon, node, "state", state, timeout)


def await_condition(daemon, node, condition):
    return _await_field(daemon, node, "condition", condition, 120)


def _await_field(daemon, node, key, value, timeout):
    def reached():
        entry = machine(daemon, node)
        return entry if entry.get(key) == value else None

    return daemon.pool.wait_until(reached, timeout, f"{node.name} is {value}")


def await_starts(pool, count):
    pool.wait_until(lambda: len(pool.starts()) >= count, what=f"{count} jobs have started")


def await_plans(daemon, count):
    """Lets time pass, to show that something does not happen."""
    seen = {daemon.status()["planned_at"], None}
    wanted = len(seen) + count

    def planned():
        seen.add(daemon.status()["planned_at"])
        return len(seen) >= wanted

    daemon.pool.wait_until(planned, what=f"roosterd has planned {count} more times")


def logged(daemon, event):
    """Returns the lines of the daemon's log with this event."""
    lines = (json.loads(line) for line in daemon.log().splitlines() if line.startswith("{"))
    return [line for line in lines if line["event"] == event]


def await_logged(daemon, event, count=1):
    def enough():
        lines = logged(daemon, event)
        return lines if len(lines) >= count else None

    return daemon.pool.wait_until(enough, what=f"roosterd logs {event} {count} times")


def bmc_group(node, methods, more=""):
    short = node.name.partition(".")[0]
    return (
        f'[[group]]\nname = "{short}"\nhosts = "{short}"\nmethods = {json.dumps(methods)}\n'
        f'bmc = "{{host}}-ipmi"\nbmc_user = "{node.bmc.user}"\n'
        f'bmc_password_file = "{node.bmc.password_file}"\n{more}\n'
    )


def boots(pool):
    return sum(len(node.boots) for node in pool.nodes)


def await_cycles(pool, count):
    """Lets the negotiator run so many whole cycles."""

    def latest():
        return max(ad.get("LastNegotiationCycleTime0", 0) for ad in pool.ads(kind="negotiator"))

    for _ in range(count):
        before = latest()
        pool.wait_until(lambda before=before: latest() > before, what="the negotiator has run")


def start_broker(pool):
    need("mosquitto")
    conf = "listener 1883\nallow_anonymous true\nuser root\n"
    mosquitto = shutil.which("mosquitto", path=SYSTEM_PATH)
    pool.spawn([mosquitto, "-c", pool.sandbox.write("mosquitto.conf", conf)])
    pool.wait_until(lambda: ":1883" in pool.run(["ss", "-Hltn"]).stdout, what="the broker listens")
