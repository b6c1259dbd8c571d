"""The one reader of a running daemon's configuration."""

import json

READ = """
import json, sys
from roosterd.condor.worker import knobs
from roosterd.condor.worker.collector.collectors import Collectors
from roosterd.condor.worker.negotiator.negotiator_reader import only_address
lookup = knobs.remote(only_address(Collectors()), "NEGOTIATOR")
print(json.dumps([lookup(name) for name in sys.argv[1:]]))
"""
CONFIG = """
mixed_Case = $(MINUTE)
BOTH = plain
NEGOTIATOR.BOTH = prefixed
NEGOTIATOR.OWN = own
STARTD.OTHERS = of another daemon
EMPTY =
"""


def test_a_knob_is_read_as_the_daemon_itself_reads_it(make_pool):
    pool = make_pool(CONFIG)
    pool.wait_until(lambda: pool.ads(kind="negotiator"))
    wanted = {"MIXED_CASE": "60", "BOTH": "prefixed", "OWN": "own", "OTHERS": None, "EMPTY": ""}
    done = pool.run(["python", "-c", READ, *wanted])
    assert json.loads(done.stdout) == list(wanted.values())
