"""Two real pools that get the same configuration and the same jobs, case after case.

In one the machines are up, and the negotiator starts what it can. The other has their ads as
offline ads, and a negotiator that answers questions but runs no cycle. roosterd plans on that one.
"""

import re
import time
from collections import Counter, defaultdict

from tests.differential.compare import Plan
from tests.realpool.daemon import PROGRAM

MANAGER = """
MAX_NEGOTIATOR_LOG = 0
NEGOTIATOR_INTERVAL = 1
SCHEDD_INTERVAL = 1
SCHEDD_INTERVAL_TIMESLICE = 1
"""
NO_CYCLES = "NEGOTIATOR_CYCLE_DELAY = 1000000\n"
NODE = """
DISK = 1000000
UPDATE_INTERVAL = 1
HIBERNATE_CHECK_INTERVAL = 300
TODAY = ({now.tm_wday} + 1)
MINUTE = ({now.tm_hour} * 60 + {now.tm_min})
LIST_GPUS = {list_gpus}
"""
# The arguments are the capabilities of the GPUs.
LIST_GPUS = """#!/bin/sh
echo "DetectedGPUs = \\"$(seq -s ', ' -f GPU-%g $#)\\""
number=0
for capability; do
    number=$((number + 1))
    echo "GPU_$number = [ Id = \\"GPU-$number\\"; Capability = $capability ]"
done
"""


class _CasePool:
    def __init__(self, pool):
        self.pool = pool
        self._base_config = pool.manager.config
        self._config = ()
        self._default_limit = pool.wait_until(self._advertised_limit, what="the schedd has an ad")
        self._reconfigurations = 0
        self._case = None
        self._clusters = {}  # Each cluster id has its index in the case.

    def _configure(self, case):
        config = (*case.shared_config, *case.manager_config)
        if config == self._config:
            return
        self._config = config
        self._reconfigurations += 1
        self.pool.manager.config = self._base_config
        self.pool.reconfigure("\n".join([*config, f"RECONFIGURATION = {self._reconfigurations}"]))

        def have_read_it():
            return all(
                self._lines("condor_config_val", daemon, "RECONFIGURATION", check=False)
                == [str(self._reconfigurations)]
                for daemon in ("-negotiator", "-schedd")
            )

        self.pool.wait_until(have_read_it, what="the daemons have read the configuration")
        limit = [line.split()[-1] for line in config if line.startswith("MAX_JOBS_RUNNING")]
        self.pool.wait_until(
            lambda: self._advertised_limit() == (limit or self._default_limit),
            what="the schedd's ad has its new limit",
        )

    def _advertised_limit(self):
        return self._lines("condor_status", "-schedd", "-af", "MaxJobsRunning")

    def _submit(self, case):
        self._case, self._clusters = case, {}
        for index, cluster in enumerate(case.clusters):
            extra = "\n".join([f"now = {int(time.time())}", *cluster.submit])
            self._clusters[self.pool.submit(cluster.count, extra=extra, user=cluster.user)] = index

    def _class_of(self, cluster_id, proc):
        return self._case.class_of(self._clusters[int(cluster_id)], int(proc))

    def _lines(self, *command, **options):
        return self.pool.condor(*command, **options).stdout.splitlines()

    def _queue(self):
        columns = ("ClusterId", "ProcId", "JobStatus", "RemoteHost")
        return [line.split() for line in self._lines("condor_q", "-allusers", "-af", *columns)]

    def remove_jobs(self):
        """Has the jobs removed, without waiting until they are gone."""
        for user in {cluster.user for cluster in self._case.clusters}:
            self.pool.condor("condor_rm", user, user=user, check=False)


class AwakePool(_CasePool):
    def __init__(self, make_pool):
        super().__init__(make_pool(MANAGER))
        self._list_gpus = self.pool.sandbox.write("bin/list-gpus", LIST_GPUS, 0o755)
        self._machines = None
        self._slot_ads = ""
        self._log_position = self._cycles = 0

    def prepare(self, case):
        """Brings up the case's machines with nothing on them, and returns their ads as text."""
        self._configure(case)
        self.pool.wait_until(
            lambda: not (self._queue() or self._claims()), what="the last case's jobs are gone"
        )
        if (case.machines, case.shared_config) != self._machines:
            self._restart_nodes(case)
            self._machines = case.machines, case.shared_config
            self._slot_ads = self.pool.condor("condor_status", "-long").stdout
        return self._slot_ads

    def _restart_nodes(self, case):
        nodes = {node.short_name: node for node in self.pool.nodes}
        for node in nodes.values():
            node.cut()
        _remove_slot_ads(self.pool)
        common = NODE.format(now=time.gmtime(), list_gpus=self._list_gpus)
        running = []
        for machine in case.machines:
            node = nodes.get(machine.name) or self.pool.add_node(machine.name, boot=0, on=False)
            node.cpus, node.memory, node.static = machine.cpus, machine.memory, machine.static
            node.config = "\n".join([common, *case.shared_config, *machine.config])
            node.power_on()
            running.append(node)
        self.pool.wait_until_up(running)

    def submit(self, case):
        """Queues the jobs for a negotiator that has forgotten the earlier cases."""
        # The accountant goes on charging a group for claims that ended while it was not configured.
        self.pool.negotiator.kill()
        (self.pool.manager.disk / "spool/Accountantnew.log").unlink()
        self._submit(case)
        self.pool.negotiator.start()

    def started(self, quiet_cycles):
        """Returns the running jobs, once so many whole negotiation cycles have changed nothing."""
        last, unchanged_since = None, 0

        def is_settled():
            nonlocal last, unchanged_since
            cycles, queue = self._finished_cycles(), self._queue()
            running = sum(status == "2" for _, _, status, _ in queue)
            if queue != last or self._claims() != ["Busy"] * running:
                # The cycle that is under way may have begun before the change.
                last, unchanged_since = queue, self._finished_cycles() + 1
                return False
            all_run = running == sum(cluster.count for cluster in self._case.clusters)
            return all_run or cycles >= unchanged_since + quiet_cycles

        self.pool.wait_until(is_settled, what="no more jobs start")
        started = defaultdict(Counter)
        for cluster_id, proc, status, slot in last:
            if status == "2":
                started[_short_name(slot)][self._class_of(cluster_id, proc)] += 1
        return dict(started)

    def _claims(self):
        """Returns the activity of each slot that is taken."""
        taken = 'DynamicSlot =?= true || (State != "Unclaimed" && State != "Owner")'
        return self._lines("condor_status", "-constraint", taken, "-af", "Activity")

    def _finished_cycles(self):
        with (self.pool.manager.disk / "log/NegotiatorLog").open("rb") as log:
            log.seek(self._log_position)
            self._cycles += log.read().count(b"Finished Negotiation Cycle")
            self._log_position = log.tell()
        return self._cycles


class SleepingPool(_CasePool):
    def __init__(self, make_pool, executable=PROGRAM):
        super().__init__(make_pool(MANAGER + NO_CYCLES))
        self._roosterd = self.pool.roosterd(start=False, executable=executable)
        self._slot_ads = ""
        self.pool.wait_until(
            lambda: "Finished Negotiation Cycle" in self.pool.manager.log("NegotiatorLog"),
            what="the negotiator has run the one cycle that it starts with",
        )

    def submit(self, case, slot_ads):
        self._configure(case)
        if slot_ads != self._slot_ads:
            self._advertise_offline(slot_ads)
            self._slot_ads = slot_ads
        self._submit(case)

    def _advertise_offline(self, slot_ads):
        _remove_slot_ads(self.pool)
        ads = [f"{ad}\nOffline = true\n" for ad in slot_ads.strip().split("\n\n")]
        self.pool.condor("condor_advertise", "-multiple", "UPDATE_STARTD_AD", input="\n".join(ads))
        self.pool.wait_until(
            lambda: self._lines("condor_status", "-af", "Offline") == ["true"] * len(ads),
            what="the collector has the offline ads",
        )

    def plan(self):
        size = sum(min(each.count, each.materialized or each.count) for each in self._case.clusters)

        def is_complete():
            return sum(int(job[0]) in self._clusters for job in self._queue()) >= size

        self.pool.wait_until(is_complete, what="the factories have made their first jobs")
        report = self._roosterd.json("plan")
        matched = self._lines(
            "condor_status", "-constraint", "MachineMatchCount > 0", "-af", "Name"
        )
        assert not matched, f"the negotiator has matched the offline ads {matched}"
        jobs = {_short_name(wake["name"]): self._planned(wake["jobs"]) for wake in report["wake"]}
        return Plan(jobs, report["complete"], report["idle_jobs"], tuple(report["notes"]))

    def _planned(self, shares):
        planned = Counter()
        for share in shares:
            ids = re.findall(r"(\d+)\.(\d+)", share["job_ids"])
            classes = {self._class_of(*job_id) for job_id in ids}
            assert len(classes) == 1, f"the plan takes different jobs for one class: {share}"
            planned[classes.pop()] += share["count"]
        return planned


def _short_name(slot):
    return slot.rpartition("@")[2].partition(".")[0]


def _remove_slot_ads(pool):
    query = 'MyType = "Query"\nTargetType = "Machine"\nRequirements = true\n'
    pool.condor("condor_advertise", "INVALIDATE_STARTD_ADS", input=query)
    pool.wait_until(lambda: not pool.ads(), what="the collector has no slot ads")
