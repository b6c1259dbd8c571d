"""What to do about each limit, obstacle, failed wake and wake that ran nothing."""

from roosterd.core.enums import Diagnosis, Limit, Reason
from roosterd.explain.answer import NOTHING_TO_DO

START_DAEMON = "Start roosterd, or pass the --config that it runs with."

LIMITS = {
    Limit.DRY_RUN: "Restart roosterd without --dry-run.",
    Limit.PAUSED: "Run `roosterd resume`, or wake a machine by hand with `roosterd wake`.",
    Limit.DISABLED: "Make rooster.interval, or ROOSTER_INTERVAL, positive.",
    Limit.POOL_UNKNOWN: "Wait: this ends after pool.settle at the latest.",
    Limit.SCHEDD_UNKNOWN: "Check the schedd; `roosterd status` has its error.",
    Limit.NEXT_PLAN: NOTHING_TO_DO,
    Limit.BREAKER: "Check switches and file servers. One wake that succeeds ends the slow pace.",
    Limit.MAX_UNHIBERNATE: "Wait for rooster.interval to pass, or raise rooster.max_unhibernate.",
    Limit.MAX_BOOTING: "Wait for a machine to come up, or raise rooster.max_booting.",
    Limit.GROUP_MAX_UNHIBERNATE: "Wait for rooster.interval to pass, or raise the group's limit.",
    Limit.GROUP_MAX_BOOTING: "Wait for a machine of the group to come up, or raise its limit.",
    Limit.MAX_POWERED: "Wait for a machine to sleep, or raise rooster.max_powered.",
    Limit.MAX_WATTS: "Wait for a machine to sleep, or raise rooster.max_watts.",
    Limit.FIRST_USE: "Wait: the rest follow once one of these jobs has started.",
}
# What the machines are, and the remedy.
OBSTACLES = {
    Reason.QUARANTINED: (
        "are quarantined",
        "`roosterd why {host}` has the diagnosis. After the repair, run `roosterd release {host}`.",
    ),
    Reason.BACKOFF: (
        "have failed to wake, or are overdue",
        "`roosterd why {host}` has the diagnosis. `roosterd release {host}` ends the wait.",
    ),
    Reason.HELD: (
        "are held",
        "When the work is done, run `roosterd release {host}`, or end the hold in its file.",
    ),
    Reason.MISSING: (
        "are missing",
        "If nobody is at work on it, run `roosterd wake {host}`, or set wake.wake_missing.",
    ),
    Reason.EXCLUDED: (
        "are excluded by ROOSTER_UNHIBERNATE",
        "Change that expression or the node's UNHIBERNATE, or run `roosterd wake {host}`.",
    ),
    Reason.UNWAKEABLE: (
        "cannot be woken",
        "Give {host} a MAC in the inventory, or another method; check with `roosterd inventory`.",
    ),
}
DIAGNOSES = {
    Diagnosis.NO_MAC: "Add its MAC to the inventory, or give it another method.",
    Diagnosis.BMC_UNREACHABLE: "Check the address, cable and power of its BMC, plug or broker.",
    Diagnosis.CREDENTIALS_REFUSED: "Correct the user or the password file, then reload.",
    Diagnosis.DEVICE_ERROR: "Read the device's message, and check the method's settings.",
    Diagnosis.STILL_OFF: "Check its power supply, and wake-on-LAN in its firmware.",
    Diagnosis.NO_STARTD: "It has power: look at its console, then at its MasterLog and StartLog.",
    Diagnosis.NO_ANSWER: (
        "See whether it has power. If not, check its MAC, wake-on-LAN in its firmware, and that "
        "broadcasts reach its subnet. If so, look at its console."
    ),
}
_RIGHTS = "Check that its startd runs, and that roosterd's token has ADMINISTRATOR rights there."
GATES = {"refused": _RIGHTS, "not_opening": _RIGHTS}  # the other failures name their own remedy
# Why a woken machine ran nothing, and the remedy.
UNUSED = {
    "slept_too_soon": (
        "it left again before the negotiator gave it a job",
        "Make its HIBERNATE wait longer after a boot than a few NEGOTIATOR_INTERVALs.",
    ),
    "not_matched": (
        "it had room for the waiting jobs, but the negotiator started none",
        "Read the NegotiatorLog, and ask `condor_q -better-analyze` about one of the jobs.",
    ),
    "no_longer_fits": (
        "once up, it no longer fitted the jobs that its offline ad did",
        "`roosterd why` for one of the jobs names the clause. Look for a START or an attribute "
        "that changes with a boot.",
    ),
    "jobs_gone": (
        "its jobs had started elsewhere, or were removed",
        "If that is common, set negotiation.run_time or raise negotiation.patience.",
    ),
}
