"""A job class: idle jobs of one schedd that no slot can tell apart."""

import hashlib
import re
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import NamedTuple, NewType

from roosterd.core.classads.ad import Ad, quote, wanted_from_target
from roosterd.core.classads.clauses import clauses
from roosterd.core.matching.slot import PARALLEL_UNIVERSE, Usage
from roosterd.core.model.wake import KIND_LENGTH

# The planner reads these attributes, besides those that expressions refer to.
JOB_ATTRIBUTES = frozenset(
    """user owner cmd requirements rank jobuniverse minhosts accountinggroup
    concurrencylimits requestcpus requestmemory requestdisk requestgpus
    requiregpus projectname deferraltime deferralpreptime deferralwindow scheddinterval""".split()
)

JobId = tuple[int, int]

_SCHEDULER_UNIVERSE = 7
_MAX_CORE_DIGITS = 8
# This finds the strings and the numbers in an expression.
_VALUE = re.compile(r'"(?:[^"\\]|\\.)*"|-?\b\d[\w.]*(?:[+-]\d+)?')


RuntimeKey = NewType("RuntimeKey", str)


def runtime_key(schedd: str, ad: Ad) -> RuntimeKey:
    """Returns the key of the jobs that are taken to run equally long. Running jobs keep theirs."""
    values = (ad.attrs.get(name, "") for name in ("user", "cmd", "requestcpus"))
    return RuntimeKey("\n".join([schedd, *values]))


def is_dagman(job: Ad) -> bool:
    return job.number("jobuniverse") == _SCHEDULER_UNIVERSE and "condor_dagman" in job.string("cmd")


def schedd_of(key: RuntimeKey) -> str:
    return key.partition("\n")[0]


def without_cores(key: RuntimeKey) -> RuntimeKey:
    return RuntimeKey(key.rpartition("\n")[0])


def user_and_cores(key: RuntimeKey) -> tuple[str, int]:
    """Returns the key's user and cores. The cores are 0 if the request is an expression."""
    _, user, *_, cores = key.split("\n")
    is_number = cores.isdecimal() and len(cores) <= _MAX_CORE_DIGITS
    return user.strip('"'), (int(cores) if is_number else 0)


def class_key(schedd: str, ad: Ad, cooling_down: bool = False) -> str:
    """Returns the key of a job class. The key begins with the class's kind."""
    user = ad.attrs.get("user") or ad.attrs.get("owner")
    attrs = sorted(ad.attrs.items())
    kind = [(name, _without_values(text)) for name, text in attrs]
    exact = (schedd, attrs, "cooling down") if cooling_down else (schedd, attrs)
    return _digest((schedd, user, kind)) + _digest(exact, 2 * KIND_LENGTH)


@lru_cache(maxsize=4096)
def _without_values(text: str) -> str:
    return _VALUE.sub("", text)


def _digest(value: object, length: int = KIND_LENGTH) -> str:
    return hashlib.blake2b(repr(value).encode(), digest_size=length // 2).hexdigest()


class Rejection(NamedTuple):
    """The negotiator considered a job, and had no slot for it."""

    at: float  # The time is by the clock of the job's schedd.
    reason: str


@dataclass(frozen=True)
class JobClass:
    """Idle jobs of one schedd that no machine can tell apart."""

    key: str
    schedd: str
    ad: Ad
    count: int
    job_ids: str = ""
    oldest: JobId = (0, 0)  # No idle job of the class has a lower id than this one.
    newest: JobId = (0, 0)  # No idle job of the class has a higher id than this one.
    unmaterialized: int = 0  # A factory has yet to make so many of the `count` jobs.
    autoclusters: frozenset[int] = frozenset()  # The set is empty if the ids are not known.
    rejection: Rejection | None = None  # This is the latest for any of the jobs.
    cooling_down: bool = False  # The schedd withholds the jobs until their JobCoolDownExpiration.

    @cached_property
    def user(self) -> str:
        return self.ad.string("user") or self.ad.string("owner")

    @cached_property
    def reads(self) -> frozenset[str]:
        """Returns the slot attributes that the jobs refer to."""
        return frozenset(wanted_from_target(self.ad))

    @cached_property
    def parallel(self) -> bool:
        return self.ad.number("jobuniverse") == PARALLEL_UNIVERSE

    @cached_property
    def width(self) -> int:
        """Returns how many slots one job needs at once."""
        return max(1, int(self.ad.number("minhosts", 1))) if self.parallel else 1

    @cached_property
    def runtime_key(self) -> RuntimeKey:
        return runtime_key(self.schedd, self.ad)

    @cached_property
    def usage(self) -> Usage:
        """Returns the quotas that one job counts against. Its weight here is its cores."""
        group = self.ad.string("accountinggroup")
        domain = self.user.partition("@")[2]
        if not group:
            submitter = self.user
        elif domain:
            submitter = f"{group}@{domain}"
        else:
            submitter = group
        weight = max(1.0, self.ad.number("requestcpus", 1))
        return Usage(submitter, self.ad.string("concurrencylimits"), weight)

    def clauses(self) -> list[str]:
        """Returns the clauses of Requirements. A parallel job also needs its schedd's own slots."""
        dedicated = f"TARGET.DedicatedScheduler == {quote('DedicatedScheduler@' + self.schedd)}"
        return [*clauses(self.ad), dedicated] if self.parallel else clauses(self.ad)
