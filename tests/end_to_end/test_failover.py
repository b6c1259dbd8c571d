"""Two central managers under a real condor_had, each with its roosterd."""

import signal

from tests.end_to_end.helpers import await_plans, await_starts, await_state, logged, settings
from tests.end_to_end.test_maintenance import DROP_IN, await_gate
from tests.realpool.daemon import Roosterd
from tests.realpool.sandbox import send

HAD = """
HAD_LIST = cm2.pool.test:9618, cm.pool.test:9618
HAD_USE_SHARED_PORT = true
HAD_CONNECTION_TIMEOUT = 2
HAD_USE_PRIMARY = true
HAD_CONTROLLEE = NEGOTIATOR
MASTER_NEGOTIATOR_CONTROLLER = HAD
DAEMON_LIST = $(DAEMON_LIST) HAD NEGOTIATOR
"""
SENT = ("started", "sent")


class OnHost(Roosterd):
    """This roosterd runs in the network of another host, and has that host's name."""

    def start(self, host):
        own = {"_CONDOR_NETWORK_HOSTNAME": host.name, "_CONDOR_NETWORK_INTERFACE": host.address}
        command = [self.executable, "run", "--config", self.config_file]
        env = self.pool._environment(own)
        self.program = self.pool.sandbox.spawn(command, self.log_path, env, network=host.network)
        self.pool.wait_until((self.state_dir / "control.sock").exists, what="roosterd listens")


def standby_of(daemon):
    return daemon.status()["standby"]


def test_the_standby_takes_over_with_holds_and_quarantines_and_gives_back(make_pool):
    pool = make_pool(HAD, collectors=2)
    primary_host = pool.collectors[1].host
    held = pool.add_node("held", config=DROP_IN)
    dead, good = pool.add_sleepers(["dead", "good"], config=DROP_IN)
    dead.dead = True
    toml = settings('timeout = "12s"\nmax_failures = 1')
    primary, backup = OnHost(pool, pool.dir / "primary", toml, None), pool.roosterd(toml)
    primary.start(primary_host)
    pool.wait_until(lambda: standby_of(primary) is None, what="the primary is active")
    pool.wait_until(lambda: standby_of(backup) == primary_host.name, what="the other knows it")
    assert "give the command on cm2" in backup.cli("wake", "good", check=False).stderr

    await_gate(primary, held, "open")
    primary.cli("drain", "held", "--reason", "new DIMMs")
    primary.cli("drain", "good", "--reason", "for a moment")
    primary.cli("wake", "dead", check=False)
    primary.cli("outage", "held", "--from", "2099-01-01 06:00", "--to", "14:00")
    await_state(backup, dead, "quarantined")
    primary.cli("release", "good")
    pool.wait_until(lambda: backup.cli("status", "--held", "--names").stdout == f"{held.name}\n")
    assert not [line for event in SENT for line in logged(backup, event) if "machine" in line]

    primary.kill()
    send(primary_host._processes(), signal.SIGKILL)
    packets = len(dead.packets)
    pool.submit()
    pool.wait_until(lambda: standby_of(backup) is None, what="the standby has taken over")
    await_starts(pool, 1)
    status = backup.json("status")
    by_name = {machine["name"]: machine for machine in status["machines"]}
    hold = by_name[held.name]["hold"]
    assert (hold["by"], hold["reason"], len(status["windows"])) == ("root", "new DIMMs", 1)
    assert (by_name[dead.name]["state"], len(dead.packets)) == ("quarantined", packets)
    assert [start.machine for start in pool.starts()] == [good.name]

    backup.cli("release", "held")
    await_gate(backup, held, "open")
    terms = len(logged(primary, "took_over"))  # On a loaded host, a lease may have lapsed before.
    primary_host._start_master()
    primary.start(primary_host)
    again = pool.wait_until(lambda: logged(primary, "took_over")[terms:], 180, "it is active again")
    began, ended = (logged(backup, event)[-1]["timestamp"] for event in ("took_over", "stood_down"))
    assert began < ended < again[0]["timestamp"]
    await_plans(primary, 2)
    assert primary.cli("status", "--held", "--names").stdout == ""
