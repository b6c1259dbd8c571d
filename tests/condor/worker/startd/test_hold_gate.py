import json
import sys
import time

import classad2
import pytest

from roosterd.condor.worker.startd.hold_gate import (
    GATE_ATTRIBUTES,
    gate_of,
    hold_note,
    ungated_slots,
)
from roosterd.condor.worker.startd.startd import NodeError
from roosterd.core.classads.ad import Ad
from roosterd.core.enums.service import Gate
from tests.end_to_end.helpers import await_cycles, await_starts
from tests.realpool.config import DROP_IN

CALL = """
import json, sys
from roosterd.condor.worker.startd import hold_gate as gate, idle_drain, startd
name, arguments = json.load(sys.stdin)
try:
    print(json.dumps({"result": (vars(startd) | vars(idle_drain) | vars(gate))[name](*arguments)}))
except startd.NodeError as error:
    print(json.dumps({"error": str(error)}))
"""


def drop_in(before="", after="", boot_delay=0):
    """Uses HTCondor's own update interval, so that only prompt updates arrive in time."""
    site = f"UPDATE_INTERVAL = 300\nROOSTERD_BOOT_DELAY = {boot_delay}\n{before}"
    return f"{site}\n{DROP_IN}\n{after}"


def add_both_kinds(pool, config, **options):
    nodes = [
        pool.add_node("parted", config=config, **options),
        pool.add_node("static", config=config, static=True, **options),
    ]
    pool.wait_until_up(nodes)
    return nodes


def address_of(node):
    return node.log(".startd_address").partition("\n")[0]


def slot_states(node):
    """Asks the startd, since the collector may keep the ad of a dynamic slot that is gone."""
    listed = node.pool.condor("condor_status", "-direct", address_of(node), "-af", "State")
    return listed.stdout.split()


def call(node, function, *arguments, rights=("READ", "ADMINISTRATOR")):
    """Calls the function from the manager, with only the bindings and a token with these rights."""
    # A drain also takes the machine's name. With none, it never falls back on condor_drain.
    name = [""] if function in ("drain_if_idle", "hibernate", "cancel_drain") else []
    done = node.pool.run(
        [sys.executable, "-c", CALL],
        env={**node.pool.token(rights=rights), "PATH": "/usr/bin:/bin"},
        input=json.dumps([function, [*name, address_of(node), *arguments]]),
    )
    answer = json.loads(done.stdout)
    if "error" in answer:
        raise NodeError(answer["error"])
    return answer["result"]


def slots_of(node, names=None):
    wanted = ["-attributes", ",".join(names)] if names else []
    mine = f'Machine == "{node.name}"'
    text = node.pool.condor("condor_status", "-long", "-constraint", mine, *wanted).stdout
    return [Ad.of(ad) for ad in classad2.parseAds(text, classad2.ParserType.Old)]


def wait_for_gate(nodes, gate, timeout=60):
    """Older startds publish a cron job's output at their next update, which a reconfig brings."""

    def shows(node):
        if gate_of(slots_of(node, GATE_ATTRIBUTES)) is gate:
            return True
        if time.monotonic() > nudge_at[node]:
            nudge_at[node] = time.monotonic() + 5
            node.pool.condor("condor_reconfig", "-startd", "-addr", address_of(node), check=False)
        return False

    nudge_at = dict.fromkeys(nodes, time.monotonic() + 2)
    for node in nodes:
        what = f"the collector shows the gate of {node.name} as {gate}"
        node.pool.wait_until(lambda node=node: shows(node), timeout, what)


def until_exists(pool, name):
    """Returns a file, and submit lines for jobs that run until that file is made."""
    flag = pool.dir / name
    script = f"#!/bin/sh\nuntil [ -e {flag} ]; do sleep 0.5; done\n"
    return flag, f"executable = {pool.sandbox.write(f'{name}.sh', script, 0o755)}\n"


def slot(hold="open", start="(true) && MY.RoosterdGateOpen", **more):
    attrs = {
        "name": '"slot1@n1"',
        "requirements": "START && (WithinResourceLimits)",
        "start": start,
        "roosterdhold": f'"{hold}"',
        "roosterdbooting": "false",
        "roosterdawakesince": "1700000000",
        "roosterdgateopen": 'MY.RoosterdHold == "open"',
    }
    return Ad(attrs | more)


@pytest.mark.parametrize(
    ("start", "gate"),
    [
        ('(TARGET.Owner == "a" || KeyboardIdle > 60) && MY.RoosterdGateOpen', Gate.CLOSED),
        ("((true) && MY.RoosterdGateOpen) && TARGET.RequestGpus > 0", Gate.CLOSED),
        ("false", Gate.CLOSED),
        ("true", Gate.BYPASSED),
        ('((true) && MY.RoosterdGateOpen) || TARGET.Owner =?= "root"', Gate.BYPASSED),
        ('Owner =?= "root" || (true) && MY.RoosterdGateOpen', Gate.BYPASSED),
    ],
)
def test_a_gate_is_closed_only_if_no_job_gets_past_it_on_any_slot(start, gate):
    assert gate_of([slot("closed:"), slot("closed:", start)]) is gate


def test_a_gate_is_not_closed_while_a_slot_has_yet_to_hear_of_the_hold():
    assert gate_of([slot("closed:"), slot("open")]) is Gate.BYPASSED


def test_requirements_that_ignore_start_get_past_the_gate():
    assert ungated_slots([slot(requirements="WithinResourceLimits")]) == ["slot1@n1"]


def test_a_sleeper_keeps_its_hold_but_is_never_booting():
    asleep = {"offline": "true", "roosterdbooting": "true", "roosterdbootdelayed": "true"}
    assert gate_of([slot("closed:", **asleep)]) is Gate.CLOSED
    assert gate_of([slot("open", **asleep)]) is Gate.OPEN


def test_a_machine_without_the_drop_in_has_no_gate():
    assert gate_of([Ad({"start": "true"})]) is gate_of([]) is Gate.NONE


def test_a_closed_gate_kills_nothing_and_stops_claim_reuse_until_it_is_opened(pool):
    site = """
        MAXJOBRETIREMENTTIME = 0
        IS_OWNER = START =?= false
        Rack = 7
        STARTD_ATTRS = Rack
        START = TARGET.Owner =!= "bob"
    """
    nodes = add_both_kinds(pool, drop_in(site), cpus=2)
    finish, job = until_exists(pool, "finish")
    pool.submit(1, user="bob")
    for node in nodes:
        pool.submit(1, extra=f'{job}nice_user = true\nrequirements = Machine == "{node.name}"')
    await_starts(pool, 2)
    pool.submit(6, extra=job)
    pool.wait_until(lambda: len(pool.starts()) == 4)

    for node in nodes:
        call(node, "close_gate", "ann: new disks")
    wait_for_gate(nodes, Gate.CLOSED)
    await_cycles(pool, 2)
    assert len(pool.jobs("JobStatus == 2")) == 4
    finish.touch()
    pool.wait_until(lambda: len(pool.completions()) == 4)
    await_cycles(pool, 2)
    assert len(pool.starts()) == 4

    for node in nodes:
        call(node, "open_gate")
    wait_for_gate(nodes, Gate.OPEN)
    pool.wait_until(lambda: len(pool.completions()) == 8)
    assert len(pool.starts()) == 8
    assert not pool.evictions()
    assert [job["Owner"] for job in pool.jobs("JobStatus == 1")] == ["bob"]
    assert {ad["Rack"] for ad in pool.ads()} == {7}


def test_a_hold_and_its_note_outlast_three_reboots_and_so_does_the_release(pool):
    nodes = add_both_kinds(pool, drop_in(), boot=0)
    note = "zoë: $(START) $ENV(HOME) `id` \"a\" 'b' 100% \\\nSTART = true\n# @=end"
    for node in nodes:
        call(node, "close_gate", "an earlier note")
        call(node, "close_gate", note)
    pool.submit(2, seconds=1)

    for restart in ("reset", "reboot", "reset"):
        for node in nodes:
            getattr(node, restart)()
        pool.wait_until_up()
        wait_for_gate(nodes, Gate.CLOSED)
        await_cycles(pool, 2)
    assert not pool.starts()
    assert [hold_note(slots_of(node, GATE_ATTRIBUTES)) for node in nodes] == [note, note]

    for node in nodes:
        call(node, "open_gate")
        call(node, "open_gate")
    pool.wait_until(lambda: len(pool.completions()) == 2)
    for node in nodes:
        node.reboot()
    pool.wait_until_up()
    wait_for_gate(nodes, Gate.OPEN)


def test_the_boot_delay_ends_by_itself_or_when_told_and_returns_after_a_resume(pool):
    pool.submit(1, seconds=1, extra='requirements = Machine == "alone.pool.test"')
    pool.submit(1, seconds=1, extra='requirements = Machine == "told.pool.test"')
    began = time.time()
    alone = pool.add_node("alone", config=drop_in(boot_delay=12), static=True)
    told = pool.add_node("told", config=drop_in(boot_delay=3600), boot=4)
    wait_for_gate([told], Gate.BOOTING)
    await_starts(pool, 1)
    assert [event.machine for event in pool.starts()] == [alone.name]
    assert time.time() - began > 12
    wait_for_gate([alone], Gate.OPEN)

    call(told, "open_gate")
    pool.wait_until(lambda: len(pool.completions()) == 2)
    pool.put_to_sleep(told, "S3")
    pool.submit(1, seconds=1, extra='requirements = Machine == "told.pool.test"')
    pool.wait_until(lambda: "MachineLastMatchTime" in told.slots()[0], what="the sleeper matches")
    told.power_on()
    wait_for_gate([told], Gate.BOOTING)
    await_cycles(pool, 2)
    assert len(pool.starts()) == 2


def test_evict_ignores_retirement_and_leaves_no_drain(pool):
    parted, static = nodes = add_both_kinds(pool, drop_in("MAXJOBRETIREMENTTIME = 3600"))
    pool.submit(2)
    await_starts(pool, 2)
    pool.condor("condor_drain", "-reason", "firmware", static.name)
    for node in nodes:
        call(node, "close_gate", "deadline")
        with pytest.raises(NodeError, match="ADMINISTRATOR"):
            call(node, "evict", rights=["READ", "WRITE"])
        call(node, "evict")
        call(node, "evict")
    pool.wait_until(lambda: len(pool.evictions()) == 2)
    pool.wait_until(lambda: slot_states(parted) == ["Unclaimed"])
    assert len(pool.starts()) == 2
    assert static.slots()[0]["DrainReason"] == "firmware"

    call(parted, "open_gate")
    wait_for_gate([parted], Gate.OPEN)
    await_starts(pool, 3)


def test_a_slot_type_is_gated_too_and_one_that_is_set_later_is_reported(pool):
    own_start = 'SLOT_TYPE_1_START = TARGET.Owner =?= "alice"'
    covered = pool.add_node("covered", config=drop_in(before=own_start))
    bypassed = pool.add_node("bypassed", config=drop_in(after=own_start))
    pool.wait_until_up()
    call(covered, "close_gate", "repair")
    with pytest.raises(NodeError, match=r"START on slot1@bypassed\.pool\.test gets past it"):
        call(bypassed, "close_gate", "repair")
    wait_for_gate([covered], Gate.CLOSED)
    wait_for_gate([bypassed], Gate.BYPASSED)
    pool.submit(2)
    await_starts(pool, 1)
    await_cycles(pool, 2)
    assert [event.machine for event in pool.starts()] == [bypassed.name]


def test_a_node_that_cannot_be_held_safely_says_why(pool):
    bare = pool.add_node("bare")
    touchy = pool.add_node("touchy", config=drop_in("PREEMPT = $(START) =?= false"))
    diskless = pool.add_node("diskless", config=drop_in("ROOSTERD_HOLD_FILE = /missing/hold"))
    pool.wait_until_up()
    with pytest.raises(NodeError, match=r"no gate; install .*/execute-node\.conf"):
        call(bare, "close_gate", "repair")
    with pytest.raises(NodeError, match="PREEMPT depends on START"):
        call(touchy, "close_gate", "repair")
    with pytest.raises(NodeError, match="ADMINISTRATOR"):
        call(diskless, "close_gate", "repair", rights=["READ", "WRITE"])
    with pytest.raises(NodeError, match="a reboot would undo it"):
        call(diskless, "close_gate", "repair")
    wait_for_gate([diskless], Gate.CLOSED)
    wait_for_gate([touchy], Gate.OPEN)

    setting = ["-addr", address_of(diskless), "-startd", "-rset"]
    pool.condor("condor_config_val", *setting, "ROOSTERD_ORDER_OPEN = 0")
    assert pool.condor("condor_config_val", *setting, "START = true", check=False).returncode
    bare.cut()
    with pytest.raises(NodeError, match="did not answer"):
        call(bare, "open_gate")


def test_the_idle_policy_waits_for_jobs_the_idle_time_and_the_minimum_time_awake(pool):
    times = "ROOSTERD_IDLE_TIME = 6\nROOSTERD_MIN_AWAKE = 15\n"
    policy = times + "ROOSTERD_HIBERNATE_WHEN_IDLE = true\n"
    finish, job = until_exists(pool, "finish")
    for name in ("parted", "static"):
        pool.submit(1, extra=f'{job}requirements = Machine == "{name}.pool.test"')
    busy = add_both_kinds(pool, drop_in(policy), cpus=2)
    # A first ad that was sent before the cron jobs spoke would keep jobs away for a minute.
    wait_for_gate(busy, Gate.OPEN)
    began = time.time()
    idle = pool.add_node("idle", config=drop_in(policy + "ROOSTERD_HIBERNATE_STATE = S3"), boot=4)
    not_opted_in = pool.add_node("plain", config=drop_in(times))

    pool.wait_until(lambda: idle.sleeps)
    assert idle.sleeps[0] - began >= 14  # The node counts in whole seconds.
    idle.power_on()
    await_starts(pool, 2)
    await_cycles(pool, 2)
    assert [node.sleeps for node in busy] == [[], []]

    finish.touch()
    finished = time.time()
    pool.wait_until(lambda: all(node.sleeps for node in busy) and len(idle.sleeps) == 2)
    assert all(node.sleeps[0] - finished >= 5 for node in busy)
    assert idle.sleeps[1] - (idle.boots[0] + idle.boot) >= 14
    assert (len(pool.completions()), pool.evictions(), not_opted_in.sleeps) == (2, [], [])


def run_cron_jobs_with(program, timeout=3):
    jobs = ("KEEP", "WATCH")
    lines = [f"STARTD_CRON_ROOSTERD_{job}_EXECUTABLE = {program}" for job in jobs]
    return "\n".join([*lines, f"ROOSTERD_REPORT_TIMEOUT = {timeout}"])


def test_a_node_that_cannot_run_the_cron_jobs_has_no_gate_and_works_as_without_the_drop_in(pool):
    site = 'HIBERNATE = ifThenElse(JobStarts > 0 && State == "Unclaimed" && '
    site += '(NumDynamicSlots ?: 0) == 0, "S5", "NONE")'
    broken = run_cron_jobs_with("/missing/sh", timeout=10)
    nodes = [
        pool.add_node("shell", config=drop_in(site, boot_delay=3600), has_shell=False),
        pool.add_node("windows", config=drop_in(f"{site}\nIsWindows = true", boot_delay=3600)),
        pool.add_node("cron", config=drop_in(site, broken)),
        pool.add_node("static", config=drop_in(site, broken), static=True),
    ]
    for node in nodes:
        pool.submit(extra=f'requirements = Machine == "{node.name}"')
    await_starts(pool, 4)
    assert not any("died due to signal" in node.log("MasterLog") for node in nodes)
    wait_for_gate(nodes, Gate.NONE)
    for node in nodes:
        with pytest.raises(NodeError, match="no gate; the drop-in needs Linux with /bin/sh"):
            call(node, "close_gate", "repair")

    pool.remove_jobs()
    pool.wait_until(lambda: all(node.sleeps for node in nodes), what="every node hibernates")
    assert [gate_of(slots_of(node, GATE_ATTRIBUTES)) for node in nodes] == [Gate.NONE] * 4


def test_a_saved_hold_keeps_jobs_off_however_late_the_cron_jobs_speak(pool):
    speak = pool.dir / "speak"
    script = f'#!/bin/sh\nuntil [ -e {speak} ]; do sleep 0.5; done\nexec /bin/sh "$@"\n'
    slow = run_cron_jobs_with(pool.sandbox.write("slow-sh", script, 0o755))
    moved_later = f"{slow}\nROOSTERD_HOLD_FILE = $(LOCAL_DIR)/hold"
    held = [
        pool.add_node("held", config=drop_in(after=slow), boot=0),
        pool.add_node("moved", config=drop_in(after=moved_later), boot=0),
    ]
    speak.touch()
    pool.wait_until_up()
    for node in held:
        call(node, "close_gate", "repair")
        node.cut()
    speak.unlink()
    for node in held:
        pool.submit(extra=f'requirements = Machine == "{node.name}"')
        node.power_on()
    pool.wait_until_up()

    free = pool.add_node("free", config=drop_in(after=slow))
    pool.submit(user="bob", extra=f'requirements = Machine == "{free.name}"')
    await_starts(pool, 1)
    pool.wait_until(
        lambda: all("claiming protocol failed" in node.log("StartLog") for node in held),
        what="each held startd is offered its job, and refuses it",
    )
    await_cycles(pool, 2)
    assert [event.machine for event in pool.starts()] == [free.name]

    speak.touch()
    wait_for_gate(held, Gate.CLOSED)
    wait_for_gate([free], Gate.OPEN)


def test_a_held_node_fetches_no_work(pool):
    fetches = pool.sandbox.write("fetches", "", 0o666)
    hook = pool.sandbox.write("fetch", f"#!/bin/sh\ncat > /dev/null\necho >> {fetches}\n", 0o755)
    site = f"STARTD_JOB_HOOK_KEYWORD = SITE\nSITE_HOOK_FETCH_WORK = {hook}\nFetchWorkDelay = 1"
    node = pool.add_node("n1", config=drop_in(site), static=True)
    pool.wait_until_up()
    call(node, "open_gate")
    pool.wait_until(lambda: len(fetches.read_text()) > 1, what="the hook runs")

    call(node, "close_gate", "repair")
    wait_for_gate([node], Gate.CLOSED)
    await_cycles(pool, 1)
    before = fetches.read_text()
    await_cycles(pool, 2)
    assert fetches.read_text() == before
    call(node, "open_gate")
    pool.wait_until(lambda: fetches.read_text() != before, what="the hook runs again")
