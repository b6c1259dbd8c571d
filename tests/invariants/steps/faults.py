"""Steps in which roosterd, its disk, its clock or HTCondor fails."""

from roosterd.core.enums.service import WindowKind
from roosterd.core.setting_declaration import DAY
from roosterd.simulation.pool.pool_adapter import Delays
from tests.core.lifecycle.simulated import only
from tests.invariants.site import DELAYS, SELECTIONS
from tests.invariants.steps.declaration import SPELLS, step


class FaultSteps:
    @step(2, delays=DELAYS)
    def answers_take(self, delays):
        self.pool.query_time, self.pool.delays = delays[0], Delays(*delays[1:4])
        self.pool.collector.lag = delays[4]

    @step(4, before_acting=(True, False), down=(0, 10, 30, 90))
    def roosterd_is_killed(self, before_acting, down):
        self.sim.kill(losing_requests_for=10 if before_acting else 0)
        self.sim.run(down)
        self.sim.restart()
        self.checker.check_remembered(self.sim.pool_state.machines)

    @step(2)
    def the_standby_takes_over(self):
        if not (self.pool.collector.down or self.sim.bad_commits or self.clone):
            self.sim.hand_over()
            self.checker.met["6: take-overs"] += 1
            self.checker.check_remembered(self.sim.pool_state.machines)

    @step(1)
    def the_database_is_lost(self):
        self.the_namesake_goes()
        self.pool.collector.down, self.sim.bad_commits = False, []
        self.sim.restart(lose_database=True)
        self.checker.lose_database()
        self.has_lost_database = True
        self.then(self.pool.query_time)  # The first query reads the marks back.

    @step(2, after=range(4), count=(1, 2, 20))
    def commits_fail(self, after, count):
        self.sim.bad_commits = [False] * after + [True] * count

    @step(2, spell=SPELLS, lasts=(True, False, False))
    def the_collector_is_silent(self, spell, lasts):
        self.pool.collector.down = True
        self.then(spell)
        self.pool.collector.down = lasts

    @step(4, down=(0, 0, 90), keeps_offline_ads=(True, False))
    def the_collector_restarts(self, down, keeps_offline_ads):
        if self.checker.namesake_since.keys() - self.checker.conflicts:
            self.the_namesake_goes()  # Nobody could know of one whose only ad is lost unread.
        self.pool.collector.down = True
        self.then(down)
        self.pool.collector.down = False
        self.pool.restart_collector(keeps_offline_ads)
        self.checker.collector_restarts.append(self.checker.now)

    @step(2, names=SELECTIONS[:2])
    def the_collector_restarts_as_maintain_waits(self, names):
        """Chance alone seldom has a long job beside a short one at just this moment."""
        if self.pool["n1"].takes_jobs:
            for length in (200, 30):
                self.pool.submit(1, length, requirements=only("n1"), user=f"u{length}")
            self.pool.negotiate()
            self.maintain(names, most=1, reboots=True, fails=False)
            self.then(25)
            self.the_collector_restarts(down=0, keeps_offline_ads=True)

    @step(2, silent=(True, False, False))
    def the_schedd_falls_silent_or_answers(self, silent):
        self.pool.silent_schedds = {"submit"} if silent else set()

    @step(1, seconds=(3600, -3600, 45, -45))
    def the_clock_steps(self, seconds):
        self.checker.note_clock_step()
        self.pool.clock.start += seconds

    @step(1)
    def the_clock_is_days_ahead_for_a_while(self):
        now = self.pool.clock.now()
        windows = [w for w in self.checker.windows if w not in self.checker.ended]
        outages = [w for w in windows if w.kind is WindowKind.OUTAGE]
        for seconds in (3 * DAY, -3 * DAY):
            self.the_clock_steps(seconds)
            self.then(15)
        kept = {window.end for window in self.sim.pool_state.global_state.windows}
        for outage in outages:
            if outage.end > now + 30:
                self.checker.met["6: outages that outlast a wrong clock"] += 1
                assert outage.end in kept, "invariant 6: an outage was lost"
