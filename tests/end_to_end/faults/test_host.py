"""The disk, the clock, signals and site scripts fail under the real daemon."""

import signal
import threading
import time
from contextlib import contextmanager
from pathlib import Path

import pytest

from tests.end_to_end.fault_helpers import (
    assert_clean_log,
    await_calm,
    await_gone,
    await_start_on,
    await_trouble,
    descriptors,
    events,
    machines,
    offspring,
    peak_memory,
    preloading,
    submit_for,
)
from tests.end_to_end.helpers import await_plans, await_state, logged, settings
from tests.realpool.daemon import PROGRAM


def test_with_a_full_disk_nothing_is_switched_and_nothing_is_lost(pool):
    wanted, held = pool.add_sleepers("wanted held")
    disk, daemon = pool.dir / "disk", pool.roosterd(settings(), start=False)
    disk.mkdir()
    pool.run(["mount", "-t", "tmpfs", "-o", "size=4m", "tmpfs", disk])
    daemon.config_file.write_text(f'state_dir = "{disk}"\n{settings()}')
    # The log shares the disk, as it does under /var.
    script = f"exec env -u PYTHONUNBUFFERED {PROGRAM} run --config $0 2>>{disk}/log"
    daemon.program = pool.spawn(["sh", "-c", script, daemon.config_file])
    daemon.state_dir = Path(f"/proc/{daemon.program.pid}/root{disk}")
    pool.wait_until((daemon.state_dir / "control.sock").exists, what="roosterd listens")
    await_state(daemon, held, "asleep")
    daemon.cli("drain", "held", "--reason", "fan", check=False)
    pool.wait_until(lambda: machines(daemon)[held.name]["mark"], what="the hold is marked")

    pool.run(["sh", "-c", f"yes '' >> {disk}/log"], check=False)
    submit_for(pool, wanted)
    assert "disk" in await_trouble(daemon, "negotiation_failed", "store")
    refused = daemon.cli("release", "held", check=False)
    assert (refused.returncode, "disk is full" in refused.stderr) == (1, True)
    daemon.reload()
    assert not wanted.packets

    pool.run(["truncate", "-s", "0", disk / "log"])
    await_state(daemon, wanted, "up")
    await_calm(daemon)
    assert machines(daemon)[held.name]["hold"]["reason"] == "fan"
    assert '"event": "up"' in (daemon.state_dir / "log").read_text()

    pool.run(["sh", "-c", f"yes '' >> {disk}/log"], check=False)
    assert daemon.stop() == 0
    pool.run(["mount", "-o", "remount,ro", disk])
    refused = daemon.cli("run", check=False)
    assert (refused.returncode, "Read-only file system" in refused.stderr) == (1, True)
    assert "held by root: fan" in daemon.cli("status", check=False).stdout


def stepped_clock(pool, offset_file):
    """libfaketime for one program and its children; the machine's clock is never touched."""
    library = next(Path("/usr/lib").glob("*/faketime/libfaketimeMT.so.1"), None)
    if not library:
        pytest.skip("not installed: libfaketime")
    # Version 0.9.10 fails the system call behind time.sleep.
    sleep = "import select, time\ntime.sleep = lambda seconds: select.select([], [], [], seconds)"
    return preloading(pool, sleep) | {
        "LD_PRELOAD": str(library),
        "FAKETIME_TIMESTAMP_FILE": str(offset_file),
        "FAKETIME_CACHE_DURATION": "1",
        "FAKETIME_DONT_FAKE_MONOTONIC": "1",
        "FAKETIME_DISABLE_SHM": "1",
    }


def test_when_the_clock_steps_every_timer_keeps_its_time(pool):
    up = pool.add_node("up", config="START = false")
    slow, waiting = pool.add_sleepers("slow waiting", deaf=True)
    offset = pool.sandbox.write("offset", "+0\n")
    more = '[rooster]\ninterval = "20m"\nmax_unhibernate = 1\n[pool]\nsettle = "2s"'
    daemon = pool.roosterd(settings('repeat = "1s"', more), stepped_clock(pool, offset))
    submit_for(pool, slow)
    await_state(daemon, slow, "waking")
    began = time.monotonic()
    submit_for(pool, waiting)
    await_state(daemon, waiting, "queued")

    for count, hours in enumerate((1, 0, -1), 1):
        pool.sandbox.write("offset.new", f"{3600 * hours:+}\n").replace(offset)
        pool.wait_until(lambda n=count: len(events(daemon, "clock_stepped")) >= n)
        packets = len(slow.packets)
        await_plans(daemon, 3)
        report, now = daemon.status(), machines(daemon)
        assert report["now"] == pytest.approx(time.time() + 3600 * hours, abs=30)
        left = now[slow.name]["wake"]["deadline"] - report["now"]
        assert left == pytest.approx(900 - (time.monotonic() - began), abs=30)
        assert [now[node.name]["state"] for node in (up, waiting)] == ["up", "queued"]
        pool.wait_until(lambda n=packets: len(slow.packets) > n, 30, "the wake is repeated")

    slow.deaf = False
    await_start_on(pool, slow)
    await_state(daemon, slow, "up")
    assert not waiting.packets
    assert not events(daemon, "missing", "failed")
    assert_clean_log(daemon)


@contextmanager
def hangups(program):
    """SIGHUP fifty times a second."""
    over = threading.Event()

    def storm():
        while not over.wait(0.02):
            program.signal(signal.SIGHUP)

    thread = threading.Thread(target=storm)
    thread.start()
    try:
        yield
    finally:
        over.set()
        thread.join()


SCRIPTS = {
    "hangs": "trap '' TERM HUP; sleep 7001",
    "floods": "yes 7002",
    "litters": "(trap '' TERM HUP; sleep 7003) >/dev/null 2>&1 &",
}


def test_bad_scripts_and_a_storm_of_sighup_stop_no_wake_and_sigterm_leaves_nothing(pool):
    (good,) = pool.add_sleepers("good")
    hosts = "".join(
        f'[[host]]\nname = "{name}"\nmethods = ["command"]\ncommand = ["sh", "-c", "{script}"]\n'
        for name, script in SCRIPTS.items()
    )
    more = f'[rooster]\ninterval = "1s"\n{hosts}'
    daemon = pool.roosterd(settings('repeat = "1s"\ndevice_timeout = "3s"', more))
    daemon.cli("wake", *SCRIPTS, "--no-wait")
    ever = {}

    def scripts():
        ever.update(now := offspring(daemon))
        return [line for line in now.values() if line.startswith(("sleep 700", "yes 700"))]

    with hangups(daemon.program):
        pool.wait_until(lambda: len(scripts()) >= 2, what="the scripts run")
        first, open_files = dict(ever), descriptors(daemon.program.pid)
        submit_for(pool, good)
        wake = await_state(daemon, good, "waking")["wake"]
        await_start_on(pool, good)
        await_state(daemon, good, "up")
        assert [event["wake_id"] for event in events(daemon, "up")] == [wake["id"]]
        await_gone(pool, [pid for pid, line in first.items() if " 700" in line])
        assert descriptors(daemon.program.pid) < open_files + 30
        assert peak_memory(daemon) < 300 << 20

        pool.wait_until(lambda: len(scripts()) >= 2, what="the scripts run again")
        assert daemon.stop() == 0
    await_gone(pool, ever)
    everything = pool.run(["sh", "-c", "cat /proc/[0-9]*/cmdline | tr '\\0' ' '"]).stdout
    assert not [each for each in ("sleep 700", "yes 700", "roosterd.condor") if each in everything]
    assert 0 < len(logged(daemon, "reloaded")) < 120
    assert len(daemon.log()) < 100_000
    assert_clean_log(daemon)
