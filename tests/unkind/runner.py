"""Plays one seed's story on a real pool, under roosterd or under a tuned condor_rooster.

Idle nodes go off after the same time under both. Under roosterd, every second node has the
drop-in and is powered down by roosterd. All other nodes go by their own HIBERNATE.
"""

import math
import os
import signal
import time
from functools import partial

from tests.realpool import config, rooster_cases
from tests.realpool.config import DROP_IN
from tests.unkind.judge import BOUND, Spell, judge
from tests.unkind.story import LASTING_FAULTS, NAMES, RESTARTS

BOOT, IDLE, CYCLE = 5, 30, 5
MANAGER = f"NEGOTIATOR_INTERVAL = {CYCLE}\nROOSTER_INTERVAL = {CYCLE}\n"
NODE = f"""
{config.PUBLISH_AT_ONCE}
OwnerPresent = false
STARTD_ATTRS = $(STARTD_ATTRS) OwnerPresent
IS_OWNER = OwnerPresent
START = Healthy =?= true && !OwnerPresent
MAXJOBRETIREMENTTIME = 600
HIBERNATE_CHECK_INTERVAL = 3
"""
WITH_DROP_IN = NAMES[::2]
# Only the settings that go with the length of a boot or a cycle differ from the defaults.
SETTINGS = f"""
[negotiation]
interval = 2
[wake]
timeout = 45
[sleep]
min_awake = {IDLE}
[[group]]
name = "powered-down"
hosts = "{",".join(WITH_DROP_IN)}"
sleep_method = "hibernate"
sleep_after = {IDLE}
"""
# roosterd tries like machines in this order too, so under both a seed's faults are met alike.
IN_ORDER_OF_NAMES = "NEGOTIATOR_POST_JOB_RANK = -int(substr(Machine, 1, 1))"
REFUSALS = {"denies_claims": config.DENIES_CLAIMS, "refuses_in_person": config.REFUSES_IN_PERSON}


class Run:
    def __init__(self, pool, story, rooster):
        self.pool, self.story, self.rooster = pool, story, rooster
        self.nodes, self.spells, self.daemon = {}, [], None
        self._victims = {}
        self._boots_by_hand = 0

    def play(self):
        self._set_up()
        steps = [(burst.at, partial(self._submit, burst)) for burst in self.story.bursts]
        for fault in self.story.faults:
            if fault.kind in RESTARTS:
                steps.append((fault.at, partial(self._restart, fault.kind)))
            elif fault.kind not in LASTING_FAULTS:
                steps.append((fault.at, partial(self._begin, fault)))
                steps.append((fault.until, partial(self._end, fault)))
        steps.sort(key=lambda step: step[0])
        began = time.time()
        deadline = began + self.story.bursts[-1].at + BOUND + 30
        while time.time() < deadline and not self._have_all_started():
            if steps and began + steps[0][0] <= time.time():
                steps.pop(0)[1]()
            else:
                time.sleep(0.5)
        power_logs = {node.name: node.power_log for node in self.nodes.values()}
        verdict = judge(self.pool.job_events(), power_logs, self.spells, time.time())
        return verdict._replace(boots=verdict.boots - self._boots_by_hand)

    def _have_all_started(self):
        jobs = sum(burst.count for burst in self.story.bursts)
        return len({start.job for start in self.pool.starts()}) == jobs

    def _set_up(self):
        """Both roosters find a pool that was healthy when it went to sleep."""
        lasting = {f.nodes[0]: f.kind for f in self.story.faults if f.kind in LASTING_FAULTS}
        for name in NAMES:
            is_ours = self.rooster == "roosterd" and name in WITH_DROP_IN
            lines = [NODE, REFUSALS.get(lasting.get(name), ""), DROP_IN if is_ours else ""]
            self.nodes[name] = self.pool.add_node(name, cpus=2, warm_up=0, config="\n".join(lines))
        self._start_rooster()
        self.pool.wait_until_healthy()
        time.sleep(2 * CYCLE)
        self.pool.put_to_sleep()
        for name, node in self.nodes.items():
            node.boot, node.warm_up = BOOT, self.story.warm_ups[name]
            if DROP_IN not in node.config:
                node.config += config.hibernates_after(IDLE)
            if kind := lasting.get(name):
                node.dead = kind == "dead"
                node.set_sick(kind == "never_healthy")
                self.spells.append(Spell(node.name, kind, 0.0))
        time.sleep(2 * CYCLE)

    def _start_rooster(self):
        if self.rooster == "roosterd":
            self.daemon = self.pool.roosterd(SETTINGS)
        else:
            self.pool.start_condor_rooster(rooster_cases.EXPERT + IN_ORDER_OF_NAMES)

    def _submit(self, burst):
        self.pool.submit(burst.count, burst.seconds, "job_lease_duration = 30", burst.user)

    def _restart(self, service):
        if service == "collector":
            self.pool.collectors[0].restart()
        elif service == "negotiator":
            self.pool.negotiator.restart()
        elif self.daemon:
            self.daemon.kill()
            self.daemon.start(wait=False)
        else:
            os.kill(self.pool.manager.pid("rooster"), signal.SIGKILL)  # Its master starts it again.

    def _begin(self, fault):
        free = [self.nodes[n] for n in fault.nodes if self.nodes[n] not in self._victims.values()]
        node = self._victims[fault] = min(free, key=lambda node: node.state != "running")
        self.spells.append(Spell(node.name, fault.kind, time.time()))
        match fault.kind:
            case "sick":
                node.set_sick()
            case "crash":
                node.dead = True
                node.cut()
            case "owner":
                node.reconfigure("OwnerPresent = true")
                self._switch_on(node)
            case "drain":
                self.pool.condor("condor_drain", "-reason", "new disk", node.name, check=False)

    def _end(self, fault):
        node = self._victims[fault]
        match fault.kind:
            case "sick":
                node.set_sick(False)
            case "crash":
                node.dead = False
                self._switch_on(node)
            case "owner":
                node.reconfigure("OwnerPresent = false")
            case "drain":
                self.pool.condor("condor_drain", "-cancel", node.name, check=False)
        [index] = (i for i, s in enumerate(self.spells) if (s.node, s.end) == (node.name, math.inf))
        self.spells[index] = self.spells[index]._replace(end=time.time())

    def _switch_on(self, node):
        self._boots_by_hand += node.state == "off"
        node.power_on()
