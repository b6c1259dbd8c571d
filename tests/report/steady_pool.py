"""A simulated pool in which each machine does one thing all day, so that its figures are known."""

from datetime import date

from roosterd.control.requests import TotalsRequest
from roosterd.core.setting_declaration import DAY, HOUR
from roosterd.store.daily import midnight
from tests.core.lifecycle.simulated import only
from tests.simulation.faults import FaultyPool
from tests.simulation.simulated_site import POWER_DOWN, SimulatedSite
from tests.store.released_databases import END_1_1, restore

MIDNIGHT = midnight(date(2027, 1, 20))
SETTINGS = f"""
[report]\nprice_per_kwh = 0.5\ncurrency = "EUR"\nco2_kg_per_kwh = 0.25
[[group]]\nname = "rack"\nhosts = "r[1-6]"\nwatts = 100\nbusy_watts = 300
[[group]]\nname = "spare"\nhosts = "spare"\nwatts = 200\nspares = 1\nsleep_after = "5m"
{POWER_DOWN}
[[group]]\nname = "old"\nhosts = "old"
"""


def steady_pool(start=MIDNIGHT - HOUR - 13):
    """Has r1 busy, r2, `spare` and `old` idle, and r3 to r6 asleep.

    It starts at an odd time, so that no regular pass delays the one that `count_to` asks for.
    """
    pool = FaultyPool(start=start, negotiator_interval=10)
    pool.collector.started -= DAY
    pool.add("r[1-2],spare,old", up=True)
    pool.add("r[3-6]")
    pool.submit(1, 10 * DAY, requirements=only("r1"))
    pool.negotiate()
    return pool


def steady_site(settings=SETTINGS, state_dir=None):
    return SimulatedSite(steady_pool(), settings, state_dir=state_dir)


def upgraded_site(state_dir):
    """Runs the pool on a database of release 1.1.0, from a minute after that was last written."""
    restore(state_dir, "1.1.0/pool")
    return SimulatedSite(steady_pool(END_1_1 + 60), SETTINGS, state_dir=state_dir)


def dry_run_site():
    site = steady_site()
    site.reload(site.config.policy_for(dry_run=True))
    site.restart(lose_database=True)
    return site


def count_to(site, at):
    """Runs until this time, and has the daemon count all of it."""
    site.run_to(at)
    if site.pool_state.counted_at < at:
        site.negotiate()


def report_from(site, start=MIDNIGHT):
    return site.client.ask(TotalsRequest(start, 0))


def two_hours(settings=SETTINGS):
    """Returns the report of the two hours after midnight."""
    site = steady_site(settings)
    count_to(site, MIDNIGHT + 2 * HOUR)
    return report_from(site)
