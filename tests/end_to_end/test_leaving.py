"""After roosterd has gone, condor_rooster runs the pool as it did before."""

import pytest

from tests.end_to_end.helpers import await_starts, await_state, settings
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
    assert not pool.ads("isString(RoosterdDigest)", "generic")
    assert not list((pool.manager.disk / "config.d").iterdir())
    pool.submit(2)
    await_starts(pool, 2)
