"""The real pool corrects the planner, for causes of which the planner is told nothing."""

import pytest

from tests.end_to_end.helpers import (
    await_cycles,
    await_logged,
    await_plans,
    await_starts,
    await_state,
    bmc_group,
    boots,
    settings,
)
from tests.end_to_end.test_doctor import examine

NAMES = "n1 n2 n3 n4"


def await_disagreement(daemon, kind):
    def found():
        return [each for each in daemon.status()["disagreements"] if each["kind"] == kind]

    return daemon.pool.wait_until(found, what=f"status shows {kind}")[0]


def test_jobs_that_the_schedd_withholds_cost_one_boot_and_delay_nobody(make_pool):
    pool = make_pool('START_VANILLA_UNIVERSE = JOB.Owner != "bob"')
    pool.add_sleepers(NAMES)
    daemon = pool.roosterd(settings())
    cluster = pool.submit(12, user="bob", extra="request_memory = 128 + $(Process)")

    await_logged(daemon, "futile")
    await_cycles(pool, 3)
    assert boots(pool) == 1
    assert daemon.json("why", f"{cluster}.5")["disagreement"]["user"] == "bob@pool.test"

    pool.submit(3)
    await_starts(pool, 3)
    assert boots(pool) == 3


def test_jobs_that_only_offline_ads_suit_cost_nothing_once_known(pool):
    pool.add_sleepers(NAMES)
    daemon = pool.roosterd(settings())
    extra = "requirements = TARGET.Offline =?= true\nrequest_memory = 128 + $(Process)"
    pool.submit(60, extra=extra)

    await_cycles(pool, 4)

    assert boots(pool) == 0
    assert daemon.status()["idle_jobs"] == {"no_fit": 60}


def test_jobs_that_startds_refuse_cost_one_wave_and_keep_nothing_awake(pool):
    """DaemonStartTime is in the ads alone, so the negotiator matches what the startd refuses."""

    def stay_off():
        before = boots(pool), [node.state for node in nodes]
        await_cycles(pool, 3)
        return before == (boots(pool), ["off", "off"])

    refusing = "START = Offline is true || DaemonStartTime isnt undefined"
    nodes = pool.add_sleepers("n1 n2", config=refusing, bmc=True)
    own = 'sleep_method = "ipmi"\nsleep_after = "2s"'
    groups = "".join(bmc_group(node, ["ipmi"], own) for node in nodes)
    daemon = pool.roosterd(settings("", f'[sleep]\nmin_awake = "1s"\n{groups}'))
    pool.submit(20, extra="request_memory = 128 + $(Process)")

    pool.wait_until(lambda: "futile" in daemon.status()["idle_jobs"], what="roosterd gives up")
    pool.wait_until(stay_off, timeout=120, what="all sleep through three cycles")

    assert boots(pool) <= 2 + 1


def test_a_job_that_is_not_given_the_room_gets_a_sleeper(make_pool):
    pool = make_pool('START_VANILLA_UNIVERSE = SLOT.Machine != "up.pool.test"')
    up = pool.add_node("up", cpus=4)
    first, second = pool.add_sleepers("n1 n2")
    pool.wait_until_up(up)
    daemon = pool.roosterd(settings())
    pool.submit()

    seen = await_disagreement(daemon, "room_unused")
    await_starts(pool, 1)

    assert seen["machines"] == [up.name]
    assert len(first.boots) + len(second.boots) == 1


def test_a_job_whose_schedd_cannot_be_read_gets_its_machine(pool):
    pool.add_sleepers(NAMES)
    pool.submit(2)
    pool.reconfigure("SCHEDD.DENY_READ = reader@*/*")
    pool.condor("condor_config_val", "-schedd", "DENY_READ", check=False)
    daemon = pool.roosterd(settings(), env=pool.token("reader"))

    await_starts(pool, 2)

    assert "schedd_unreachable" in daemon.log()
    assert boots(pool) == 2


def test_a_job_that_cannot_be_examined_gets_its_machine(pool):
    pool.add_sleepers("n1 n2")
    deep = "(" * 200 + "true" + "".join(f') && Machine != "x{n}"' for n in range(200))
    pool.submit(extra=f"requirements = {deep}")
    daemon = pool.roosterd(settings())

    await_disagreement(daemon, "unread")
    await_starts(pool, 1)

    assert boots(pool) == 1


def test_the_first_wake_needs_no_negotiator_and_the_others_one_cycle(pool):
    pool.add_sleepers(NAMES, boot=600)
    pool.negotiator.kill()
    daemon = pool.roosterd(settings())
    pool.submit(4)

    pool.wait_until(lambda: boots(pool), what="the first machine boots")
    await_plans(daemon, 3)
    assert boots(pool) == 1

    pool.reconfigure("NEGOTIATOR_INTERVAL = 3600\nNEGOTIATOR_CYCLE_DELAY = 3600")
    pool.negotiator.start()
    pool.wait_until(lambda: boots(pool) == 4, what="one cycle has confirmed the others")


def test_cycles_are_seen_though_the_negotiators_own_ad_is_minutes_old(make_pool):
    withholding = 'START_VANILLA_UNIVERSE = SLOT.Machine != "up.pool.test"'
    pool = make_pool(f"NEGOTIATOR_UPDATE_INTERVAL = 300\n{withholding}")
    up = pool.add_node("up", cpus=4)
    pool.add_sleepers(NAMES)
    pool.wait_until_up(up)
    pool.roosterd(settings())
    pool.submit(3)

    await_starts(pool, 3)

    assert sum(len(node.boots) for node in pool.nodes if node is not up) == 3


@pytest.mark.parametrize(("owner", "expected"), [("alice", 3), ("bob", 1)])
def test_sleepers_whose_ads_were_put_back_are_woken_only_for_jobs_that_are_offered(
    make_pool, owner, expected
):
    pool = make_pool('START_VANILLA_UNIVERSE = JOB.Owner != "bob"')
    nodes = [pool.add_node(name, boot=20, slow_shutdown=True) for name in ("n1", "n2", "n3")]
    daemon = pool.roosterd(settings())
    for node in nodes:
        await_state(daemon, node, "up")
    pool.put_to_sleep()
    pool.wait_until(lambda: all(node.state == "off" for node in nodes), what="all are off")
    pool.wait_until(lambda: len(pool.ads("Offline")) == 3, what="their ads are back")

    pool.submit(3, user=owner)
    pool.wait_until(lambda: any(node.state == "running" for node in nodes), what="one is up")

    assert boots(pool) == expected


def test_a_collector_with_requirements_keeps_no_match_and_doctor_says_so(make_pool):
    pool = make_pool("COLLECTOR_REQUIREMENTS = true")
    pool.add_sleepers("n1")
    pool.submit()
    await_cycles(pool, 3)
    assert "ffline" in pool.manager.log("NegotiatorLog")
    assert not pool.ads("MachineLastMatchTime > 0")
    assert "collector_requirements" in examine(pool.roosterd(start=False))


def test_without_the_right_to_restore_ads_a_good_burst_still_waits_one_cycle_only(pool):
    nodes = [pool.add_node(name, boot=600, slow_shutdown=True) for name in ("n1", "n2", "n3")]
    daemon = pool.roosterd(settings(), env=pool.token(rights=["READ"]))
    for node in nodes:
        await_state(daemon, node, "up")
    pool.put_to_sleep()
    pool.wait_until(lambda: not pool.ads(), what="the offline ads are gone")

    pool.submit(3)

    pool.wait_until(lambda: boots(pool) == 3, what="all boot, though no job has started")
    assert not pool.ads()
