"""The words for why a wake exists, what it waits for, and how it went wrong."""

from roosterd.core.enums.wakes import Cause, Diagnosis, Limit, UnusedCause
from roosterd.explain.messages.message import Message

LIMIT = {
    Limit.DRY_RUN: Message("roosterd is in a dry run", ""),  # `remedy_for` has the remedy.
    Limit.PAUSED: Message(
        "roosterd is paused",
        "Run `roosterd resume`, or wake a machine by hand with `roosterd wake`.",
    ),
    Limit.DISABLED: Message(
        "a negative rooster.interval turns waking off",
        "Make rooster.interval, or ROOSTER_INTERVAL, positive.",
    ),
    Limit.POOL_UNKNOWN: Message(
        "the collector has yet to hear from every machine",
        "Wait: this ends after pool.settle at the latest.",
    ),
    Limit.SCHEDD_UNKNOWN: Message(
        "its jobs' schedd does not answer", "Check the schedd; `roosterd status` has its error."
    ),
    Limit.NEXT_PLAN: Message("it is about to start"),
    Limit.BREAKER: Message(
        "many wakes failed together, so roosterd tries slowly",
        "Check switches and file servers. One wake that succeeds ends the slow pace.",
    ),
    Limit.MAX_UNHIBERNATE: Message(
        "rooster.max_unhibernate is reached",
        "Wait for rooster.interval to pass, or raise rooster.max_unhibernate.",
    ),
    Limit.MAX_BOOTING: Message(
        "rooster.max_booting is reached",
        "Wait for a machine to come up, or raise rooster.max_booting.",
    ),
    Limit.GROUP_MAX_UNHIBERNATE: Message(
        "its group's max_unhibernate is reached",
        "Wait for rooster.interval to pass, or raise the group's limit.",
    ),
    Limit.GROUP_MAX_BOOTING: Message(
        "its group's max_booting is reached",
        "Wait for a machine of the group to come up, or raise its limit.",
    ),
    Limit.MAX_CHECKS: Message(
        "rooster.max_checks is reached", "Wait for a check to end, or raise rooster.max_checks."
    ),
    Limit.MAX_POWERED: Message(
        "rooster.max_powered is reached",
        "Wait for a machine to sleep, or raise rooster.max_powered.",
    ),
    Limit.MAX_WATTS: Message(
        "a power cap (max_watts) has no room for it",
        "Wait for a machine to sleep, or raise the cap; `roosterd status` shows the caps.",
    ),
    Limit.FIRST_USE: Message(
        "machines already woken for these jobs have yet to run one",
        "Wait: the rest follow once one of these jobs has started.",
    ),
    Limit.NEGOTIATOR: Message(
        "the negotiator has yet to confirm these jobs",
        "Wait for its next cycle. The rest follow once it matches the jobs to sleepers, or once "
        "one has started.",
    ),
    Limit.ROUNDING: Message(
        "its jobs may fit on the other machines",
        "Wait: the first machine that is up tells how it rounds requests.",
    ),
}

CAUSE = {
    Cause.MANUAL: Message("by command"),
    Cause.CALENDAR: Message("because a window keeps it on"),
    Cause.RESTORE: Message("because it was up before the outage"),
    Cause.DEMAND: Message("for idle jobs"),
    Cause.MATCHED: Message("because the negotiator matched jobs to it"),
    Cause.SHADOWING: Message("because the negotiator prefers it to a machine that is up"),
    Cause.UNHIBERNATE: Message("because UNHIBERNATE is true"),
    Cause.SPARE: Message("as a warm spare"),
    Cause.TRIAL: Message("as a trial"),
    Cause.HEDGE: Message("in case another machine that is woken for these jobs is dead"),
    Cause.COMMON_ROOM: Message("to keep small jobs off scarce machines"),
    Cause.EXPECTED: Message("for expected demand"),
    Cause.CHECK: Message("to check that it still wakes"),
}

DIAGNOSIS = {
    Diagnosis.NO_MAC: Message(
        "no usable MAC", "Add its MAC to the inventory, or give it another method."
    ),
    Diagnosis.BMC_UNREACHABLE: Message(
        "BMC unreachable", "Check the address, cable and power of its BMC, plug or broker."
    ),
    Diagnosis.CREDENTIALS_REFUSED: Message(
        "credentials refused", "Correct the user or the password file, then reload."
    ),
    Diagnosis.DEVICE_ERROR: Message(
        "device error", "Read the device's message, and check the method's settings."
    ),
    Diagnosis.STILL_OFF: Message(
        "still off",
        "Check its power supply and, if it gets only magic packets, wake-on-LAN in its firmware.",
    ),
    Diagnosis.NO_STARTD: Message(
        "powered but no startd",
        "It got power, and did not join: look at its console, then at its MasterLog and StartLog.",
    ),
    Diagnosis.NO_ANSWER: Message(
        "never joined the pool",
        "See whether it has power. If not, check its MAC, wake-on-LAN in its firmware, and that "
        "broadcasts reach its subnet. If so, look at its console.",
    ),
    Diagnosis.NEVER_READY: Message(
        "joined, but never got ready for jobs",
        "See why its health check fails. If it only needs longer, raise wake.timeout. Without the "
        "drop-in, its own HIBERNATE must wait that long too.",
    ),
    Diagnosis.SHARED_BMC: Message(
        "its BMC is another machine's too",
        "`roosterd doctor` names both machines. Correct the wrong address, then reload.",
    ),
    Diagnosis.WRONG_DEVICE: Message(
        "its device seems to switch another machine",
        "Check its BMC's address, its plug or its command. Then run `roosterd release --device` "
        "for it.",
    ),
}

UNUSED_CAUSE = {
    UnusedCause.SLEPT_TOO_SOON: Message(
        "it left again before the negotiator gave it a job",
        "Make its HIBERNATE wait longer after a boot than a few NEGOTIATOR_INTERVALs.",
    ),
    UnusedCause.NOT_MATCHED: Message(
        "it had room for the waiting jobs, but the negotiator started none",
        "Read the NegotiatorLog, and ask `condor_q -better-analyze` about one of the jobs.",
    ),
    UnusedCause.NO_LONGER_FITS: Message(
        "once up, it no longer fitted the jobs that its offline ad did",
        "`roosterd why` for one of the jobs names the clause. Look for a START or an attribute "
        "that changes with a boot.",
    ),
    UnusedCause.CLAIMS_REFUSED: Message(
        "the negotiator gave it the jobs, and it refused their claims",
        "Its StartLog and the SchedLog have the cause.",
    ),
    UnusedCause.BECAME_UNUSABLE: Message(
        "it crashed, failed its check, was drained or was taken by its owner first",
        "Nothing in the jobs is at fault. `roosterd timeline` for the machine has what happened.",
    ),
    UnusedCause.JOBS_GONE: Message(
        "its jobs had started elsewhere, or were removed",
        "If that is common, set negotiation.run_time or raise negotiation.patience.",
    ),
}


def remedy_for(limit: Limit, dry_run_remedy: str) -> str:
    """Returns the remedy for a limit. Only the daemon knows that of a dry run."""
    return dry_run_remedy if limit is Limit.DRY_RUN else LIMIT[limit].remedy
