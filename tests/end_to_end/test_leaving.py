"""After roosterd has gone, condor_rooster runs the pool as it did before."""

import pytest

from tests.end_to_end.helpers import await_starts, await_state, settings
from tests.end_to_end.wake.test_devices import WiredRedfish
from tests.realpool.secured_pool import Installed

SITE = """
LOCAL_CONFIG_DIR = $(LOCAL_DIR)/config.d
DAEMON_LIST = $(DAEMON_LIST) ROOSTER
ROOSTER_INTERVAL = 3
"""


@pytest.mark.parametrize("leaving", ["--undo", "--undo --for-removal"])
def test_sleepers_that_were_hidden_or_had_no_ad_are_woken_by_condor_rooster(make_pool, leaving):
    pool = make_pool(SITE)
    (pool.manager.disk / "config.d").mkdir()
    held = pool.add_node("held")
    clean = pool.add_node("clean", slow_shutdown=True)
    pool.wait_until_up()
    daemon = Installed(pool.manager, settings())
    daemon.cli("init", "wake", "--take-over", "--yes", check=False)
    pool.wait_until(lambda: not pool.manager.pid("rooster"), what="condor_rooster has stopped")
    daemon.start()
    await_state(daemon, clean, "up")
    pool.put_to_sleep()
    await_state(daemon, clean, "asleep")
    daemon.cli("drain", "held", "--reason", "fan", check=False)  # It has no gate.
    pool.wait_until(lambda: pool.ads("isString(RoosterdMark)"), what="it is marked")
    pool.wait_until(lambda: clean.state == "off", what="it has shut down")
    (slot,) = pool.wait_until(lambda: pool.ads(f'Offline && Machine == "{clean.name}"'))
    daemon.stop()
    ad = 'MyType = "Query"\nTargetType = "Machine"\nName = "{Name}"\nMyAddress = "{MyAddress}"\n'
    ad = ad.format(**slot)
    pool.condor("condor_advertise", "INVALIDATE_STARTD_ADS", input=ad)
    pool.wait_until(lambda: not clean.slots(), what="its ad is gone")

    told = daemon.cli("init", *leaving.split(), "--yes").stdout
    assert f"Advertised the offline ads of {clean.name}" in told
    assert f"Removed the marks of {held.name}" in told
    assert f"do not keep these holds: {held.name}." in told
    assert not pool.ads("isString(RoosterdDigest)", "generic")
    assert not list((pool.manager.disk / "config.d").iterdir())
    pool.submit(2)
    await_starts(pool, 2)


def test_condor_rooster_returns_though_a_drain_must_stay_and_a_second_undo_ends_it(make_pool):
    pool = make_pool(SITE)
    (pool.manager.disk / "config.d").mkdir()
    node = pool.add_node("n1")
    pool.wait_until_up()
    with WiredRedfish(node) as bmc:
        bmc.is_slow = True
        daemon = Installed(pool.manager, settings(more=f'[sleep]\ntimeout = "30s"\n{bmc.group()}'))
        daemon.cli("init", "full", "--take-over", "--yes", check=False)
        pool.wait_until(lambda: not pool.manager.pid("rooster"), what="condor_rooster has stopped")
        daemon.start()
        await_state(daemon, node, "up")
        daemon.cli("sleep", "n1", "--no-wait")
        pool.wait_until(lambda: bmc.orders, what="the BMC has the order")
        daemon.stop()

        early = daemon.cli("init", "--undo", "--yes", check=False)
        assert (early.returncode, f"{node.name} is still drained" in early.stdout) == (1, True)
        pool.wait_until(lambda: pool.manager.pid("rooster"), what="condor_rooster is back")

        def is_undone():
            return "Cancelled" in daemon.cli("init", "--undo", "--yes", check=False).stdout

        pool.wait_until(is_undone, what="the drain is cancelled")
    assert "Nothing needs to change" in daemon.cli("init", "--undo", "--yes").stdout
    pool.submit()
    await_starts(pool, 1)
