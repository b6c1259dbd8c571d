"""What sites configure in their schedds, negotiators and startds, on the real daemons."""

import time

from tests.end_to_end.edited_ads import advertise, attributes_of
from tests.end_to_end.helpers import (
    await_cycles,
    await_plans,
    await_starts,
    await_state,
    bmc_group,
    boots,
    machine,
    settings,
)


def test_a_schedds_limit_on_running_jobs_bounds_the_boots(make_pool):
    pool = make_pool("MAX_JOBS_RUNNING = 2")
    pool.add_sleepers("n1 n2 n3 n4 n5 n6")
    daemon = pool.roosterd(settings())
    cluster = pool.submit(8)

    await_starts(pool, 2)
    await_cycles(pool, 2)

    assert boots(pool) == 2
    assert daemon.json("why", f"{cluster}.7")["reason"] == "max_jobs_running"


def test_a_slot_that_the_negotiator_leaves_out_is_no_room(make_pool):
    pool = make_pool("NEGOTIATOR_SLOT_CONSTRAINT = Reserved =!= true")
    reserved = "Reserved = true\nSTARTD_ATTRS = $(STARTD_ATTRS) Reserved"
    up = pool.add_node("up", config=reserved)
    (sleeper,) = pool.add_sleepers("n1")
    pool.wait_until_up(up)
    only_there = pool.submit(extra="requirements = Reserved", user="bob")
    daemon = pool.roosterd(settings())
    pool.submit()

    await_starts(pool, 1)

    assert len(sleeper.boots) == 1
    assert daemon.json("why", f"{only_there}.0")["reason"] == "slot_constraint"


def test_a_time_of_day_policy_wakes_the_machine_when_its_time_comes(pool):
    (node,) = pool.add_sleepers("n1", config="START = ClockMin == Opens || ClockMin == Opens + 1")
    ad = attributes_of(pool, node)
    due = (int(time.time()) + 10) // 60 * 60 + 60
    # The node's own time zone gives the minute. The ad cannot, because the startd read ClockMin
    # some time before the collector stamped MyCurrentTime, and perhaps in an earlier minute.
    hour, minute = map(int, pool.condor("date", f"--date=@{due}", "+%H %M").stdout.split())
    advertise(pool, "UPDATE_STARTD_AD", [ad | {"Opens": str(hour * 60 + minute)}])
    pool.roosterd(settings())
    pool.submit()

    pool.wait_until(lambda: node.boots, what="the node boots")

    assert node.boots[0] >= due


def test_an_offline_ad_under_a_new_name_does_not_put_a_busy_machine_to_sleep(pool):
    node = pool.add_node("n1")
    pool.wait_until_up()
    ad = attributes_of(pool, node)
    pool.submit(2)
    await_starts(pool, 1)
    daemon = pool.roosterd(settings())
    await_state(daemon, node, "up")

    for _ in range(3):
        advertise(
            pool, "UPDATE_STARTD_AD", [ad | {"Name": '"new@n1.pool.test"', "Offline": "true"}]
        )
        await_plans(daemon, 1)
        assert machine(daemon, node)["state"] == "up"
    assert node.packets == []


def test_the_startds_own_rounding_is_learned_and_saves_a_boot(pool):
    rounding = "MODIFY_REQUEST_EXPR_REQUESTMEMORY = quantize(RequestMemory, {100})"
    pool.add_sleepers("n1 n2", cpus=4, memory=4000, config=rounding)
    daemon = pool.roosterd(settings())
    pool.submit(2, extra="request_memory = 2000")

    await_starts(pool, 2)
    await_plans(daemon, 2)
    assert boots(pool) == 1

    pool.submit(2, extra="request_memory = 2000")
    pool.wait_until(lambda: boots(pool) == 2, what="the other machine boots")
    assert daemon.status()["idle_jobs"].keys() <= {"queued", "waking", "room"}


def test_a_desktop_that_wants_to_be_left_alone_first_is_on_its_way(pool):
    waits = "START = KeyboardIdle > 25\nPOLLING_INTERVAL = 1\nDISCONNECTED_KEYBOARD_IDLE_BOOST = 0"
    # The negotiator learns how long the keyboard has been idle only from an update.
    pool.add_sleepers("n1 n2", config=f"{waits}\nUPDATE_INTERVAL = 3", static=True)
    daemon = pool.roosterd(settings().replace("[wake]", 'unused_after = "10s"\n[wake]'))
    pool.submit()

    await_starts(pool, 1)

    assert boots(pool) == 1
    assert pool.starts()[0].time > pool.nodes[0].boots[0] + 25
    assert '"futile"' not in daemon.log()


def test_jobs_that_fit_nothing_keep_no_machine_awake_however_many(pool):
    node = pool.add_node("n1", bmc=True)
    pool.wait_until_up()
    pool.submit(5100, extra="requirements = TARGET.Memory > 99999 + $(Process)")
    pool.negotiator.kill()
    group = bmc_group(node, ["ipmi"], 'sleep_method = "ipmi"\nsleep_after = "2s"')
    daemon = pool.roosterd(settings("", f'[sleep]\nmin_awake = "1s"\n{group}'))

    await_state(daemon, node, "asleep")
    idle = daemon.status()["idle_jobs"]
    # A plan always leaves out the classes past its limit, and on a slow host it leaves out more.
    assert idle["not_examined"] >= 100
    assert idle["not_examined"] + idle.get("no_fit", 0) == 5100


def test_jobs_that_flock_here_wake_machines_and_a_setting_leaves_a_schedd_out(make_pool):
    pool = make_pool(schedds=2, collectors=2)
    pool.add_sleepers("n1 n2")
    other = pool.schedds[1]
    other.host.reconfigure("COLLECTOR_HOST = cm2.pool.test\nFLOCK_TO = cm.pool.test")
    chosen = f"[pool]\nschedd_constraint = 'Name != \"{other.name}\"'"
    daemon = pool.roosterd(settings("", chosen))
    pool.submit(schedd=1)
    await_cycles(pool, 3)
    assert boots(pool) == 0

    daemon.configure(settings())
    daemon.reload()
    await_starts(pool, 1)
    assert boots(pool) == 1
