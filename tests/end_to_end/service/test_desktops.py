"""A closed gate changes nothing that a desktop's own policy concludes about its owner."""

import classad2

from roosterd.core.enums.service import Gate
from tests.condor.worker.startd.test_hold_gate import address_of, call, wait_for_gate
from tests.end_to_end.helpers import await_cycles, await_starts, settings
from tests.end_to_end.service.test_maintenance import await_gate
from tests.realpool.config import DROP_IN

DESKTOP = "use POLICY : Desktop\nROOSTERD_BOOT_DELAY = 0\n"
# An idle startd looks at its keyboard only when it updates the collector.
WATCHFUL = f"{DESKTOP}UPDATE_INTERVAL = 2\n"
KEYBOARD_START = "START = true\nSLOT_TYPE_1_START = KeyboardIdle > 900\n"


def sleeps_if(condition):
    return f'HIBERNATE = ifThenElse({condition}, "S5", "NONE")\n'


UNCLAIMED = sleeps_if('State == "Unclaimed"')


def add_desktop(pool, name, site, after="", **options):
    """The owner is at the keyboard before the startd first looks."""
    node = pool.add_node(name, config=f"{site}\n{DROP_IN}\n{after}", on=False, boot=0, **options)
    node.owner_arrives()
    node.power_on()
    return node


def own_slots(node):
    words = ["-direct", address_of(node), "-long"]
    text = node.pool.condor("condor_status", *words).stdout
    return list(classad2.parseAds(text, classad2.ParserType.Old))


def states(node):
    return {slot["State"] for slot in own_slots(node)}


def is_owner_by_its_policy(node):
    """Evaluates IS_OWNER outside the startd, in the ad that the startd gives."""
    slot = own_slots(node)[0]
    slot["RoosterdGateOpen"] = True
    return classad2.ExprTree(call(node, "read_knobs", ["IS_OWNER"])["IS_OWNER"]).eval(slot) is True


def has_left_owner(node):
    return "Owner -> Unclaimed" in node.log("StartLog")


def test_a_drained_desktop_stays_on_for_its_owner_until_it_is_told_to_sleep(pool):
    site = f"{DESKTOP}{UNCLAIMED}ROOSTERD_BOOT_DELAY = 3600"
    nodes = [add_desktop(pool, "n1", site), add_desktop(pool, "n2", site, cpus=2, static=True)]
    group = '[[group]]\nname = "lab"\nhosts = "n[1-2]"\nsleep_method = "hibernate"'
    daemon = pool.roosterd(settings(more=group))
    for node in nodes:
        await_gate(daemon, node, "open")

    daemon.cli("drain", "n[1-2]", "--reason", "new screens")
    await_cycles(pool, 2)
    for node in nodes:
        assert (node.sleeps, has_left_owner(node)) == ([], False)
        assert states(node) == {slot["State"] for slot in node.slots()} == {"Owner"}
        await_gate(daemon, node, "closed")
        assert is_owner_by_its_policy(node)

    daemon.cli("sleep", "n[1-2]", timeout=120)
    pool.wait_until(lambda: all(node.sleeps for node in nodes), what="the order is obeyed")


def test_a_held_desktop_hibernates_when_its_owner_leaves_and_no_sooner(pool):
    willing = sleeps_if('State == "Unclaimed" && START =?= true')
    indirect = "Busy = START =?= false\nSTARTD_ATTRS = Busy\nIS_OWNER = Busy\n"
    late_start = "START = KeyboardIdle > 900 && MY.RoosterdGateOpen\nIS_OWNER = START =?= false"
    nodes = [
        add_desktop(pool, "willing", WATCHFUL + willing, cpus=2, static=True),
        add_desktop(pool, "typed", WATCHFUL + KEYBOARD_START + indirect + willing),
        add_desktop(pool, "keyboard", f"{WATCHFUL}IS_OWNER = KeyboardIdle < 900\n{UNCLAIMED}"),
        add_desktop(pool, "late", WATCHFUL + sleeps_if("$(START)"), after=late_start),
    ]
    pool.wait_until_up()
    for node in nodes:
        call(node, "close_gate", "repair")
    await_cycles(pool, 2)
    assert [(node.sleeps, has_left_owner(node)) for node in nodes] == [([], False)] * 4

    for node in nodes:
        node.owner_leaves()
    pool.wait_until(lambda: all(node.sleeps for node in nodes), 60, "every desktop hibernates")


def test_an_owner_comes_and_goes_during_a_hold_and_the_idle_policy_waits_for_the_release(pool):
    idle = "ROOSTERD_HIBERNATE_WHEN_IDLE = true\nROOSTERD_IDLE_TIME = 1\nROOSTERD_MIN_AWAKE = 0"
    node = add_desktop(pool, "n1", WATCHFUL + idle)
    pool.wait_until_up()
    call(node, "close_gate", "repair")
    node.owner_leaves()
    pool.wait_until(lambda: states(node) == {"Unclaimed"}, 60, "the owner has left")
    await_cycles(pool, 2)
    assert not node.sleeps

    node.owner_arrives()
    pool.wait_until(lambda: states(node) == {"Owner"}, 60, "the owner is back")
    call(node, "open_gate")
    await_cycles(pool, 2)
    assert not node.sleeps
    node.owner_leaves()
    pool.wait_until(lambda: node.sleeps, 60, "it hibernates")


def test_a_closed_gate_is_not_taken_for_an_owner_or_for_closing_time(pool):
    site = f"IS_OWNER = START =?= false\n{sleeps_if('START =?= false')}ROOSTERD_BOOT_DELAY = 0"
    busy = pool.add_node("busy", config=f"{site}\n{DROP_IN}", static=True)
    idle = pool.add_node("idle", config=f"{site}\n{DROP_IN}")
    pool.submit(extra=f'requirements = Machine == "{busy.name}"')
    await_starts(pool, 1)
    pool.wait_until_up()
    for node in (busy, idle):
        call(node, "close_gate", "repair")
    wait_for_gate([busy, idle], Gate.CLOSED)
    pool.submit()
    await_cycles(pool, 2)
    assert (busy.sleeps, idle.sleeps, pool.evictions(), len(pool.starts())) == ([], [], [], 1)
    assert "IS_OWNER is TRUE" not in idle.log("StartLog")

    call(idle, "open_gate")
    wait_for_gate([idle], Gate.OPEN)
    await_starts(pool, 2)
