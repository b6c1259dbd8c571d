"""Tries the jobs that use regular expressions in a fork, where a slow one can be stopped.

The length of a pattern says nothing about its cost, and nothing can interrupt the library.
"""

import multiprocessing
import re
import signal
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from ctypes import c_int
from functools import partial

from roosterd.condor.worker.forks import ask_one
from roosterd.core.classads.ad import Ad, evaluate
from roosterd.core.matching.job_class import JobClass
from roosterd.core.matching.slot import Slot
from roosterd.errors import PoolError

MAX_SECONDS = 0.02  # A job's expressions may take so much processor time on one slot.
TOO_SLOW = f"its expressions take over {1000 * MAX_SECONDS:.0f} ms to evaluate on one slot"
OTHERS_TOO_SLOW = "it has regular expressions, and several such jobs of its user are too slow"

_SLOTS = 3  # A job is timed on so many slots at most.
_MAX_PER_USER = 10  # After so many slow classes, a user's other suspects are skipped untimed.
_WAIT = 5.0
_MAY_BE_SLOW = re.compile(r"(?:regexp\w*|replace(?:all)?|eval\w*)\(", re.IGNORECASE)


class CostlyJobs:
    """Times each suspect job class once, and remembers the result while the class is queued."""

    def __init__(self) -> None:
        self._causes: dict[str, str] = {}  # A class that is fast enough has the cause "".

    def find(self, classes: Sequence[JobClass], slots: Sequence[Slot]) -> dict[str, str]:
        """Returns the key of each class that must be skipped, with the cause."""
        suspects = [job for job in classes if _may_be_slow(job)] if slots else []
        causes = {job.key: self._causes[job.key] for job in suspects if job.key in self._causes}
        slow_by_user = Counter(job.user for job in suspects if causes.get(job.key))
        samples = [slot.ad for slot in slots[:: 1 + len(slots) // _SLOTS]]
        while True:
            untimed = [
                job
                for job in suspects
                if job.key not in causes and slow_by_user[job.user] < _MAX_PER_USER
            ]
            if not untimed:
                break
            fast = _count_fast_ones(untimed, samples)
            causes |= {job.key: "" for job in untimed[:fast]}
            if fast < len(untimed):
                slow_job = untimed[fast]
                causes[slow_job.key] = TOO_SLOW
                slow_by_user[slow_job.user] += 1
        self._causes = causes
        verdicts = {job.key: causes.get(job.key, OTHERS_TOO_SLOW) for job in suspects}
        return {key: cause for key, cause in verdicts.items() if cause}


def _may_be_slow(job: JobClass) -> bool:
    return any(_MAY_BE_SLOW.search(text) for _, text in job.ad.expressions)


def _count_fast_ones(classes: Sequence[JobClass], slots: Sequence[Ad]) -> int:
    """Times the classes in a fork, and returns how many come before the first slow one."""
    passed = multiprocessing.RawValue(c_int)
    with suppress(PoolError):  # A slow class ends the fork.
        ask_one(partial(_evaluate_under_timer, classes, slots, passed), _WAIT)
    return int(passed.value)


def _evaluate_under_timer(classes: Sequence[JobClass], slots: Sequence[Ad], passed: c_int) -> None:
    """Evaluates each class on the slots under a timer, and counts in `passed` those that end.

    The timer's signal ends the process, and `passed` then says which class was at work.
    """
    signal.signal(signal.SIGVTALRM, signal.SIG_DFL)
    evaluate('regexp("a", "a")', *slots[:1])  # The first use of the library is the slowest.
    for job in classes:
        others = (f"MY.{name}" for name, _ in job.ad.expressions if name != "requirements")
        texts = [*job.clauses(), *others]
        ad = Ad(job.ad.attrs)
        for slot in slots:
            evaluate("true", ad, slot)  # Parsing is not timed.
            signal.setitimer(signal.ITIMER_VIRTUAL, MAX_SECONDS + len(texts) / 10_000)
            for text in texts:
                evaluate(text, ad, slot)
            signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        passed.value += 1
