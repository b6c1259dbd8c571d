"""Steps that say what must come about once the outages are over.

Broken machines stay broken.
"""

from roosterd.core.lifecycle import commands
from tests.core.lifecycle.simulated import only
from tests.invariants.site import HEALTHY, LIMITS, RULES, policy
from tests.invariants.steps.declaration import step


class PromiseSteps:
    @step(1)
    def a_job_gets_its_sleeper(self):
        self.end_all_trouble(self.checker.policies[-1])
        sleepers = list(filter(self.checker.is_healthy_sleeper, self.nodes))
        if not sleepers:
            return
        dead = [n for n in self.nodes if (n.dead or n.hung) and not n.up]
        job = self.job_for(only(*(node.name for node in (*dead, sleepers[-1]))))
        self.checker.met["4: jobs for one healthy sleeper among dead ones"] += bool(dead)
        name = sleepers[-1].name
        ran = self.comes_true(lambda: job.started is not None or name in self.checker.barred)
        assert ran, f"invariant 4: {name} never ran the job"

    @step(4)
    def drained_machines_go_off(self):
        owed = [self.pool[name] for name, reasons in self.checker.owed_off.items() if reasons]
        if not owed:
            return
        self.end_all_trouble(self.checker.policies[-1])
        for node in owed:
            self.mend(node)

        def are_off():
            self.trust_the_barred()
            return not any(self.checker.owed_off.get(node.name) and node.power for node in owed)

        self.checker.met["7: machines that must go off"] += 1
        assert self.comes_true(are_off), f"invariant 7: {self.checker.owed_off} stay on"

    @step(1)
    def every_mark_is_undone(self):
        self.end_all_trouble(policy(*LIMITS[0], with_hold=False))
        self.checker.met["6: marks, gates and drains to undo"] += bool(self.checker.traces())
        self.sim.command(commands.pause)
        for _ in range(10):  # A wake under way may yet fail, and be marked.
            self.sim.run(10)
            for name in RULES:
                self.release(name)
            self.sim.run(10)
            if not self.checker.traces():
                self.sim.command(commands.resume)
                return
            self.sim.run(30)
        raise AssertionError(f"invariant 6: {self.checker.traces()} stay marked")

    def mend(self, node):
        hangs = node.power and not node.up and node.boots[-1].up is None
        vars(node).update(HEALTHY)
        if node.sick:
            self.pool.set_sick(node, False)
        if hangs:
            self.someone_reboots_a_machine(node.name)

    def the_faults_stop(self):
        """Ends every history. The administrator acts only on what they did, or were told of."""
        checker = self.checker
        self.end_all_trouble(policy(*LIMITS[-1], with_hold=False))
        for node in self.nodes:
            self.mend(node)

        def are_back():
            self.trust_the_barred()
            checker.note_restored()
            return not checker.owed_on

        assert self.comes_true(are_back), f"invariant 9: {checker.owed_on} stay off"
        if checker.retired or self.has_lost_database:
            self.then(60)  # A machine that roosterd has forgotten may yet go off.
        for node in self.nodes:
            is_booting = node.power and node.boots[-1].up is None
            if not (node.up or is_booting or checker.is_known_sleeper(node)):
                self.someone_reboots_a_machine(node.name)

        self.drained_machines_go_off()
        jobs = {n: self.job_for(f"{only(n)} && Release == {r}") for n, r in self.releases.items()}

        def all_have_served():
            self.trust_the_barred()
            for name in sorted(checker.may_be_held):
                if name in self.sim.pool_state.machines and self.sim[name].holds:
                    self.release(name)
            for name, reasons in list(checker.held.items()):
                for reason in list(reasons):
                    self.release_one_hold(name, reason)
            return all(job.started is not None for job in jobs.values())

        checker.met["7: machines that were out of use"] += len(checker.traces())
        served = self.comes_true(all_have_served)
        unused = [name for name, job in jobs.items() if job.started is None]
        assert served, f"invariant 7: {unused} never served a job again"
