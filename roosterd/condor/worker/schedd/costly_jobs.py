"""Tries the jobs that use regular expressions in a fork, where a slow one can be stopped.

The length of a pattern says nothing about its cost, and nothing can interrupt the library.
"""

import multiprocessing
import re
import signal
from collections import Counter
from collections.abc import Sequence
from ctypes import c_int
from functools import partial

from roosterd.condor.worker.forks import ask_each
from roosterd.core.classads.ad import Ad, evaluate
from roosterd.core.matching.job_class import JobClass
from roosterd.core.matching.slot import Slot

MAX_SECONDS = 0.02  # A job's expressions may take so much processor time on one slot.
TOO_SLOW = f"its expressions take over {1000 * MAX_SECONDS:.0f} ms to evaluate on one slot"
OTHERS_TOO_SLOW = "it has regular expressions, and several such jobs of its user are too slow"

_SLOTS = 3
_MAX_PER_USER = 10
_WAIT = 5.0
_MAY_BE_SLOW = re.compile(r"(?:regexp\w*|replace(?:all)?|eval\w*)\(", re.IGNORECASE)


class CostlyJobs:
    def __init__(self) -> None:
        self._causes: dict[str, str] = {}  # A class that has passed its trial has no cause.

    def find(self, classes: Sequence[JobClass], slots: Sequence[Slot]) -> dict[str, str]:
        """Returns the key of each class that must be skipped, with the cause."""
        suspects = [job for job in classes if _may_be_slow(job)] if slots else []
        causes = {job.key: self._causes[job.key] for job in suspects if job.key in self._causes}
        slow = Counter(job.user for job in suspects if causes.get(job.key))
        untried = [job for job in suspects if job.key not in causes]
        samples = [slot.ad for slot in slots[:: 1 + len(slots) // _SLOTS]]
        while untried := [
            j for j in untried if j.key not in causes and slow[j.user] < _MAX_PER_USER
        ]:
            passed = multiprocessing.RawValue(c_int)
            ask_each({"trial": partial(_try, untried, samples, passed)}, _WAIT)
            causes |= {job.key: "" for job in untried[: passed.value]}
            for job in untried[passed.value : passed.value + 1]:
                causes[job.key] = TOO_SLOW
                slow[job.user] += 1
        self._causes = causes
        found = ((job.key, causes.get(job.key, OTHERS_TOO_SLOW)) for job in suspects)
        return {key: cause for key, cause in found if cause}


def _may_be_slow(job: JobClass) -> bool:
    return any(_MAY_BE_SLOW.search(text) for _, text in job.ad.expressions)


def _try(classes: Sequence[JobClass], slots: Sequence[Ad], passed: c_int) -> None:
    """The timer's signal ends the process, and `passed` then says which class was at work."""
    signal.signal(signal.SIGVTALRM, signal.SIG_DFL)
    evaluate('regexp("a", "a")', *slots[:1])  # The first use of the library is the slowest.
    for job in classes:
        others = (f"MY.{name}" for name, _ in job.ad.expressions if name != "requirements")
        texts, ad = [*job.clauses(), *others], Ad(job.ad.attrs)
        for slot in slots:
            evaluate("true", ad, slot)  # Parsing is not timed.
            signal.setitimer(signal.ITIMER_VIRTUAL, MAX_SECONDS + len(texts) / 10_000)
            for text in texts:
                evaluate(text, ad, slot)
            signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        passed.value += 1
