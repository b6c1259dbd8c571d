"""The pool's collectors. A query goes to one that answers, and an update goes to all."""

import time
from bisect import bisect_left
from collections.abc import Iterable, Sequence
from contextlib import suppress

import htcondor2
from classad2 import ClassAd
from htcondor2 import AdType

from roosterd.condor.worker import knobs
from roosterd.condor.worker.ad_checks import readable
from roosterd.core.classads.ad import Ad, quote
from roosterd.core.classads.lists import split_list
from roosterd.core.policy import GroupConstraints
from roosterd.errors import PoolError

# With ABSENT_REQUIREMENTS, the collector leaves out Absent ads unless the constraint names them.
ABSENT_TOO = "(Absent =?= true || Absent =!= true)"

READ_BACK = (0.05, 0.3, 1.0, 2.0)  # The collector applies an update some time after taking it.

# While another collector stands in, the first is tried once in so many seconds.
_RETRY_FIRST = 20.0
_RETRY_FIRST_TIMEOUT = "2"
_AT_ONCE = 0.9  # A query that fails within so many seconds was refused, and did not time out.
_CLOCK_TOLERANCE = 40  # The lag is measured again once it is wrong by over so many seconds.
_MAX_LAG = 1 << 26  # This many seconds are about two years.
_LAG_PRECISION = 4


class Collectors:
    """Talks to the collectors of COLLECTOR_HOST, and remembers which one answers."""

    def __init__(self) -> None:
        self._answered_last = ""
        self._first_tried_at = 0.0
        # The collector's clock, which dates the ads, was this far behind ours at `started_at`.
        self.lag = 0
        self.ignore_offline = ""  # `slots` leaves out the offline ads that meet this expression.
        self.group_constraints: GroupConstraints = ()  # Each status says which of these it meets.

    def hosts(self) -> list[str]:
        """Returns every collector, beginning with the one that answered last."""
        return sorted(_configured_hosts(), key=lambda host: host != self._answered_last)

    def ads(self, ad_type: AdType, names: Iterable[str], constraint: str = "true") -> list[Ad]:
        """Returns these attributes of each readable ad."""
        return list(readable(self.query(ad_type, names, constraint)))

    def daemons(self, ad_type: AdType) -> dict[str, Ad]:
        """Returns the location of each daemon of one type, by its name."""
        ads = self.ads(ad_type, ["Name", "MyAddress", "CondorVersion"])
        return {name: ad for ad in ads if (name := ad.string("name"))}

    def slots(
        self, names: Iterable[str], constraint: str = "true", machines: Iterable[str] | None = None
    ) -> list[ClassAd]:
        """Returns slot ads unchecked. With no `names`, the ads are whole."""
        if machines is not None:
            listed = quote(",".join(machines))
            constraint = f"stringListIMember(Machine, {listed}) && ({constraint})"
        if self.ignore_offline:
            constraint = f"({constraint}) && !{self._ignored_clause()}"
        return self.query(AdType.Startd, names, f"({constraint}) && {ABSENT_TOO}")

    def ignored_slots(self, names: Iterable[str], constraint: str = "true") -> list[ClassAd]:
        """Returns the ads that `slots` leaves out."""
        if not self.ignore_offline:
            return []
        constraint = f"({constraint}) && {self._ignored_clause()} && {ABSENT_TOO}"
        return self.query(AdType.Startd, names, constraint)

    def _ignored_clause(self) -> str:
        return f"((Offline =?= true && ({self.ignore_offline})) =?= true)"

    def advertise(self, ads: Sequence[ClassAd], command: str) -> None:
        """Sends an update. A collector never replies, even to refuse it, so read the ads back."""
        if not ads:
            return
        for host in self.hosts():
            with suppress(htcondor2.HTCondorException):
                htcondor2.Collector(host).advertise(list(ads), command)

    def started_at(self) -> int:
        """Returns when the answering collector started, or 0 if it has no ad yet, and sets `lag`.

        Call this after the query that it dates, or a restart in between goes unnoticed.
        """
        expected = int(time.time()) - self.lag
        earliest = expected - _CLOCK_TOLERANCE
        latest = expected + _CLOCK_TOLERANCE
        ads = self._own_ads(f"time() >= {earliest} && time() <= {latest}")
        if not ads:
            ads = self._own_ads("true")
            if ads:  # The collector has an ad, so it is its clock that was not as expected.
                self.lag = self._measure_lag()
        starts = (ad.number("statslastupdatetime") - ad.number("statslifetime") for ad in ads)
        return int(max(starts, default=0))

    def _own_ads(self, constraint: str) -> list[Ad]:
        names = ["StatsLastUpdateTime", "StatsLifetime"]  # A collector's ad has no DaemonStartTime.
        return self.ads(AdType.Collector, names, constraint)

    def _measure_lag(self) -> int:
        """Returns how far the collector's clock is behind ours, or 0 if they nearly agree.

        This bisects, because a constraint can test the collector's time but no attribute holds it.
        MyCurrentTime and StatsLastUpdateTime stand still between updates, for minutes at a time.
        """

        def is_enough(lag: int) -> bool:
            return bool(self._own_ads(f"time() + {lag} >= {int(time.time())}"))

        lags = range(-_MAX_LAG, _MAX_LAG, _LAG_PRECISION)
        measured = lags[bisect_left(lags, True, hi=len(lags) - 1, key=is_enough)]
        return measured if abs(measured) > _CLOCK_TOLERANCE / 2 else 0

    def query(self, ad_type: AdType, names: Iterable[str], constraint: str) -> list[ClassAd]:
        """Returns ads unchecked, from the first collector that answers."""
        self._return_to_the_first()
        failures = []
        for host in self.hosts():
            try:
                return self._query_host(host, ad_type, names, constraint)
            except htcondor2.HTCondorException as error:
                failures.append(f"{host}: {str(error).rstrip('.')}")
        raise PoolError(
            f"no collector answered ({'; '.join(failures)}); "
            "check that it runs, and that roosterd's token is valid and may READ"
        )

    def _query_host(
        self, host: str, ad_type: AdType, names: Iterable[str], constraint: str
    ) -> list[ClassAd]:
        query = (ad_type, constraint, sorted(names))
        began = time.monotonic()
        try:
            ads: list[ClassAd] = htcondor2.Collector(host).query(*query)
        except htcondor2.HTCondorException:
            # The first query after a collector's restart fails at once, on a stale session.
            if time.monotonic() > began + _AT_ONCE:
                raise
            ads = htcondor2.Collector(host).query(*query)
        self._answered_last = host
        return ads

    def _return_to_the_first(self) -> None:
        """Now and then, tries whether the first collector of COLLECTOR_HOST answers again.

        Otherwise workers would stay with other collectors, and the first would miss marks.
        """
        first = _configured_hosts()[0]
        if self._answered_last in ("", first):
            self._first_tried_at = time.monotonic()
        elif time.monotonic() > self._first_tried_at + _RETRY_FIRST:
            self._first_tried_at = time.monotonic()
            timeout = knobs.local("QUERY_TIMEOUT")
            htcondor2.param["QUERY_TIMEOUT"] = _RETRY_FIRST_TIMEOUT
            with suppress(htcondor2.HTCondorException):
                self._query_host(first, AdType.Collector, (), "false")
            htcondor2.param["QUERY_TIMEOUT"] = timeout


def _configured_hosts() -> list[str]:
    if not (hosts := split_list(knobs.local("COLLECTOR_HOST"))):
        raise PoolError(
            "HTCondor's configuration names no collector; run this on the central manager, "
            "or point CONDOR_CONFIG at a file that sets COLLECTOR_HOST"
        )
    return hosts
