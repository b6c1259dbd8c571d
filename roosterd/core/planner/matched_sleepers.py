"""Wakes the sleepers that the negotiator matches to jobs for which the plan has no machine.

These are the wakes of condor_rooster. They serve the jobs that roosterd could not read or examine,
and those about which the planner is wrong.
"""

from collections import Counter
from collections.abc import Collection, Sequence
from typing import NamedTuple

from roosterd.core.classads.ad import Ad
from roosterd.core.enums import Cause, Disagreement, Reason
from roosterd.core.model import JobShare, kind_of
from roosterd.core.planner.job_class import JobClass, class_key
from roosterd.core.planner.offline_matches import MatchedSlot, OfflineMatches
from roosterd.core.planner.plan import Assignment, Observation, PlannerInput, observation
from roosterd.core.planner.slot_forecast import FORECAST_ATTRIBUTES, depends_on_forecast
from roosterd.core.planner.supply import Supply


class UnservedJobs(NamedTuple):
    job: JobClass
    jobs: int
    matches: Sequence[MatchedSlot]
    examined: bool


def unread_jobs(matches: OfflineMatches, read_in_full: Collection[str]) -> list[UnservedJobs]:
    """Returns one class for each schedd, to stand for its matched jobs that were not read."""
    unread = []
    for schedd, slots in matches.unclaimed.items():
        if schedd not in read_in_full:
            requests = {(each.match.autocluster, each.match.offered) for each in slots}
            count = max(len(slots), sum(offered for _, offered in requests))
            job = JobClass(class_key(schedd, Ad({})), schedd, Ad({}), count)
            unread.append(UnservedJobs(job, count, slots, examined=False))
    return unread


class MatchedSleepers:
    def __init__(
        self, given: PlannerInput, supply: Supply, matches: OfflineMatches, chosen: Collection[str]
    ) -> None:
        self._input, self._matches = given, matches
        self._free = set(supply.machines[Reason.QUEUED]).difference(chosen)
        self._under_way = Counter(
            key
            for machine in given.machine_inputs.values()
            if machine.jobs and machine.availability in (Reason.ROOM, Reason.WAKING)
            for key in {share.job_class for share in machine.jobs}
        )
        self._since, matches.history.unexpected_since = matches.history.unexpected_since, {}
        self.wakes: list[Assignment] = []
        self.confirmed: set[str] = set()

    def follow(self, unserved: UnservedJobs) -> Observation | None:
        """Adds the wakes for these jobs, and returns the disagreement if there is one."""
        job, count, matches, examined = unserved
        by_machine = {each.machine: each for each in matches}
        free = [each for name, each in by_machine.items() if name in self._free]
        under_way = self._under_way[job.key]
        if not (free or (matches and under_way and not examined)):
            return None
        # A match may be for jobs that have started or left since, so only a later one is followed.
        since = self._since.get(job.key, self._input.now)
        self._matches.history.unexpected_since[job.key] = since
        if not any(each.match.at > since for each in matches):
            return None
        confirmed = not examined or kind_of(job.key) in self._input.record.proven
        if self._may_wake_for(job, confirmed):
            usable = [each for each in free if not (examined and _is_out_of_date(job, each))]
            for each in usable[: max(0, min(count, len(by_machine)) - under_way)]:
                self._wake(job, each, confirmed)
        disagreement = Disagreement.MATCHED if examined else Disagreement.UNREAD
        return observation(disagreement, job, count, by_machine)

    def _may_wake_for(self, job: JobClass, confirmed: bool) -> bool:
        record = self._input.record
        return kind_of(job.key) not in record.futile and (
            confirmed or job.user not in record.backed_off
        )

    def _wake(self, job: JobClass, matched: MatchedSlot, confirmed: bool) -> None:
        share = JobShare(job.key, 1, job.schedd, job.user, job.job_ids, matched.slot.name)
        self.wakes.append(Assignment(matched.machine, Cause.MATCHED, (share,)))
        self._free.remove(matched.machine)
        if confirmed:
            self.confirmed.add(matched.machine)


def _is_out_of_date(job: JobClass, matched: MatchedSlot) -> bool:
    """Says whether the match may rest on what the offline ad keeps from the time it was sent."""
    reads_forecast = not job.reads.isdisjoint(FORECAST_ATTRIBUTES)
    return reads_forecast or depends_on_forecast(matched.slot.expressions)
