"""The client, against real workers."""

import json
import subprocess
import sys

import pytest

from roosterd.condor.worker.schedd.schedd_reader import MAX_CLASSES

# This reads and plans twice, and kills the worker in between.
TWO_CYCLES = """
import asyncio, contextlib, json, os, pathlib, signal, time
from roosterd.condor.worker.calls import Worker
from roosterd.condor.client import CondorPool
from roosterd.core.planner.plan import PlannerInput
from roosterd.core.policy import PlannerSettings

def kill_the_worker():
    children = pathlib.Path(f"/proc/self/task/{os.getpid()}/children").read_text().split()
    (pid,) = [p for p in children if "roosterd" in pathlib.Path(f"/proc/{p}/cmdline").read_text()]
    os.kill(int(pid), signal.SIGKILL)
    os.waitid(os.P_PID, int(pid), os.WEXITED | os.WNOWAIT)

async def main():
    planning, windows = PlannerSettings(), []
    async with contextlib.aclosing(CondorPool(planning, 60)) as pool:
        for _ in range(2):
            await pool.query_pool(())
            windows.append([job.key for job in (await pool.call(Worker.last_snapshot, {})).classes])
            await pool.plan(PlannerInput(time.time(), planning, {}), {})
            kill_the_worker()
        print(json.dumps([windows, pool.planner_memory.cycles]))

asyncio.run(main())
"""


@pytest.mark.slow
def test_neither_the_client_nor_doctor_loads_the_bindings():
    check = (
        "import sys, roosterd.condor.client, roosterd.condor.sleeper_ad, roosterd.doctor.checkup\n"
        "sys.exit('htcondor2' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", check], check=False).returncode == 0


def test_the_planners_memory_and_the_turn_of_the_window_outlive_a_worker(pool):
    pool.negotiator.kill()
    classes = MAX_CLASSES + 100
    pool.submit(classes, extra='requirements = Machine != "n$(ProcId)"')
    pool.wait_until(lambda: pool.ads(kind="schedd"))
    done = pool.run(["python", "-c", TWO_CYCLES], timeout=300)
    (first, second), cycles = json.loads(done.stdout)
    assert len(first) == len(second) == MAX_CLASSES
    assert len({*first, *second}) == classes
    assert cycles == 2
