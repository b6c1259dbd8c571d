"""Steps in which jobs, machines and owners change."""

from tests.invariants.site import AILMENTS, HEALTHY, NAMES
from tests.invariants.steps.declaration import SPELLS, step


class PoolSteps:
    @step(3, wait=SPELLS)
    def time_passes(self, wait):
        self.then(wait)

    @step(8, count=(1, 4), length=(25, 25, 200))
    def jobs_arrive(self, count, length):
        self.pool.submit(count, length)

    @step(4)
    def jobs_are_removed(self):
        self.pool.remove_idle_jobs()

    @step(10, name=NAMES, fault=AILMENTS)
    def a_machine_breaks_or_is_mended(self, name, fault):
        vars(self.pool[name]).update(HEALTHY | fault)
        self.pool[name].dead |= name in self.without_mains

    @step(3, name=NAMES[:3])
    def a_machines_ad_changes(self, name):
        """Nobody could know of a change on a machine that is on its way down, or about to be."""
        machine, node = self.sim.pool_state.machines.get(name), self.pool[name]
        if node.up and not node.drained and not (machine and machine.is_going_down):
            self.releases[name] += 1
            self.pool.reconfigure(self.pool[name], Release=self.releases[name])
            self.pool.collector.catch_up()

    @step(3, name=NAMES)
    def someone_presses_a_power_button(self, name):
        if (node := self.pool[name]).power:
            self.crash(node)
        else:
            self.pool.power_on(node)

    @step(3, name=NAMES)
    def someone_reboots_a_machine(self, name):
        self.crash(self.pool[name])
        self.pool.power_on(self.pool[name])

    def crash(self, node):
        self.checker.note_restored()
        if node.name in self.checker.namesake_since:
            self.the_namesake_goes()
        if node.power:
            self.checker.known_asleep.pop(node.name, None)
        self.pool.evict(node, "crash")
        self.pool.cut(node)

    @step(5, name=NAMES[:3], comes=(True, True, False))
    def an_owner_comes_or_goes(self, name, comes):
        """The collector hears of it only with the node's next update."""
        if (node := self.pool[name]).up and node.has_owner != comes:
            node.has_owner, self.checker.owner_since[name] = comes, self.checker.now

    @step(4, name=NAMES, is_sick=(True, True, False))
    def a_health_check_fails_or_passes(self, name, is_sick):
        self.pool.set_sick(self.pool[name], is_sick)

    @step(2, name=NAMES[:3])
    def a_namesake_appears(self, name):
        """Nothing could tell the clone from a machine that roosterd has not seen up."""
        machine, node = self.sim.pool_state.machines.get(name), self.pool[name]
        if node.up and name in self.checker.up and not (self.clone or machine.is_going_down):
            self.clone = self.pool.add_namesake(node)
            self.pool.collector.catch_up()
            self.checker.namesake_since[name] = self.checker.now
            self.checker.conflicts.discard(name)
            self.checker.had_namesake.add(name)
            self.checker.met["8: namesakes"] += 1

    @step(2)
    def the_namesake_goes(self):
        if self.clone:
            self.pool.remove_namesake(self.clone)
            self.clone = None
            self.checker.namesake_since.clear()
