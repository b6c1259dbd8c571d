"""The real pool behaves as the other tests assume."""

import signal

from tests.peer_helpers import need


def test_a_sleeper_boots_on_its_own_magic_packet_and_runs_a_job(pool):
    woken, other = pool.add_sleepers("n1 n2", boot=0.5)
    assert {ad["HardwareAddress"] for ad in pool.ads("Offline")} == {woken.mac, other.mac}

    pool.send_magic_packet(woken)
    pool.wait_until_up(woken)
    pool.submit(1, seconds=1, extra=f'requirements = Machine == "{woken.name}"')
    pool.wait_until(pool.completions, what="the job is done")

    assert [start.machine for start in pool.starts()] == ["n1.pool.test"]
    assert (len(woken.packets), len(woken.boots), other.boots) == (1, 1, [])


def test_a_deaf_sleeper_boots_through_its_bmc(pool):
    need("ipmi_sim", "ipmitool")
    (node,) = pool.add_sleepers("n1", boot=0.5, cpus=2, static=True, deaf=True, bmc=True)
    ipmitool = ["ipmitool", "-I", "lanplus", "-C", "3", "-H", node.bmc.name]
    ipmitool += ["-U", node.bmc.user, "-f", node.bmc.password_file, "power"]
    pool.send_magic_packet(node)
    pool.wait_until(lambda: node.packets, what="the packet arrives")
    assert "is off" in pool.run([*ipmitool, "status"]).stdout

    pool.run([*ipmitool, "on"])
    pool.wait_until_up(node)

    assert "is on" in pool.run([*ipmitool, "status"]).stdout
    assert node.bmc.actions == ["on"]


def test_a_program_outlives_a_collector_restart_but_not_the_pool(make_pool):
    pool = make_pool()
    program = pool.spawn(["sleep", "600"])
    before = pool.collectors[0].pid
    pool.collectors[0].restart()
    assert pool.collectors[0].pid != before
    assert program.returncode is None

    pool.close()

    assert program.returncode == -signal.SIGKILL
    assert not pool.dir.exists()


def test_the_bindings_have_full_rights_unless_given_a_weaker_token(pool):
    ping = "import htcondor2; htcondor2.ping('<10.77.0.1:9618?sock=collector>', 'NEGOTIATOR')"
    reader = pool.token("reader", rights=["READ"])

    pool.run(["python", "-c", ping])
    refused = pool.run(["python", "-c", ping], env=reader, check=False)

    assert "HTCondorException" in refused.stderr
