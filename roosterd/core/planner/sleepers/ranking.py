"""The rules that say which of several sleepers is woken."""

from functools import lru_cache
from typing import NamedTuple


class SleeperRank(NamedTuple):
    """The sleeper with the lowest rank wins. The fields are compared in the order declared here."""

    over_cap: bool  # A power cap has no room for it, so its wake would wait.
    was_unhealthy: bool  # It refused jobs when it went to sleep.
    unused_count: int  # So many of its wakes in a row ran no job.
    negated_priority: int  # The settings give its group a priority.
    risk: int  # It has not woken lately, and is like machines that have failed to.
    may_stay_asleep: bool  # Its UNHIBERNATE is not true without a match, so nothing else wakes it.
    negated_site_rank: float  # The site ranks sleepers with ROOSTER_UNHIBERNATE_RANK.
    group_out_of_starts: bool = False  # Its group has used up the starts that its limits allow.
    idles_gpu: bool = False  # It has a GPU or other custom resource that the jobs do not ask for.

    # The fields above make a tier, and are never traded for a better packing. Within the best tier,
    # packing prefers the sleeper that takes the most work, and then the smallest. The fields below
    # break the ties that are left.

    not_queued: bool = False  # No wake is queued for it, so choosing it might withdraw another.
    negated_late_rank: float = 0.0  # With rooster.rank_after_packing, the site's rank counts here.
    boots: int = 0  # Preferring few boots spreads the wear over like machines.
    name: str = ""

    def tier(self, group_out_of_starts: bool = False, idles_gpu: bool = False) -> "SleeperRank":
        """Returns the rank without its tie-breaks. The two arguments change during packing."""
        return _cached_rank(*self[:_FIXED_FIELDS], group_out_of_starts, idles_gpu)


_FIXED_FIELDS = SleeperRank._fields.index("group_out_of_starts")
_cached_rank = lru_cache(SleeperRank)  # Packing asks for the same few tiers thousands of times.
