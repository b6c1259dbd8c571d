"""Databases as each release wrote them. A file here is never edited: a new schema adds one.

python -m tests.store.sample    writes the file for the present schema, with the real engine
"""

import shutil
import sqlite3
import tempfile
from contextlib import closing
from pathlib import Path

from roosterd.core import commands
from roosterd.core.model import Hold
from roosterd.core.terms import State
from roosterd.simulation.driver import Simulation
from roosterd.store.database import FILE_NAME, Override
from roosterd.store.schema import VERSION
from tests.core.farm import WITH_BMC, nodes, only, policy


def sample(version):
    return Path(__file__).with_name(f"schema-{version}.db")


def restore(state_dir, version=VERSION):
    shutil.copy(sample(version), state_dir / FILE_NAME)


def live_through_a_day(state_dir):
    pool = nodes("asleep busy held queued")
    pool.add("dead resting waking", dead=True)
    own = {"dead": {"max_failures": 2}, "resting": {"backoff": 86400}, "waking": WITH_BMC}
    sim = Simulation(pool, policy(pool, own, max_booting=1, watts=200), state_dir)
    sim.tick()
    for name, state in (
        ("busy", State.UP),
        ("dead", State.QUARANTINED),
        ("resting", State.BACKOFF),
        ("waking", State.WAKING),
        ("queued", State.QUEUED),
    ):
        pool.submit(1, seconds=86400, requirements=only(name))
        sim.run_until(lambda name=name, state=state: sim[name].state is state)
    sim.command(
        commands.drain, "held", Hold('the fan\'s "rattle" in the café', "alice", sim.ledger.now)
    )
    sim.command(commands.release, "missing")
    sim.command(commands.pause)
    sim.engine.store.set_override("wake.timeout", Override("20m", "bob", sim.ledger.now))
    sim.close()


def main():
    with tempfile.TemporaryDirectory() as state_dir:
        live_through_a_day(Path(state_dir))
        with closing(sqlite3.connect(Path(state_dir, FILE_NAME))) as db:
            db.execute("VACUUM")
        shutil.copy(Path(state_dir, FILE_NAME), sample(VERSION))


if __name__ == "__main__":
    main()
