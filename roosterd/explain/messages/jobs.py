"""The words for why a job waits, or does not."""

from enum import StrEnum, auto

from roosterd.core.enums.jobs import Disagreement, Reason
from roosterd.explain.messages.message import ASK, START_DAEMON, WAIT, Message

_WAIT_FOR_OTHERS = "Wait for one of those jobs to end, or remove one of your own."
_USE_OTHERS = "Wait, let the job use other machines, or ask the pool's administrator about these."
_ANALYZE = "Try `condor_q -better-analyze`. If that finds nothing, ask the pool's administrator."


class JobReason(StrEnum):
    """`why JOB` gives these reasons, besides the planner's. The values appear in JSON."""

    RUNNING = auto()
    FINISHED = auto()
    REMOVED = auto()
    JOB_HELD = auto()
    DEFERRED = auto()
    DEFERRAL_MISSED = auto()
    SCHEDD_LEFT_OUT = auto()
    SKIPPED = auto()
    NEEDS_NO_MACHINE = auto()
    MANAGED_ELSEWHERE = auto()
    PAUSED = auto()
    NOT_RUNNING = auto()
    PREEMPTION = auto()
    MIXED = auto()
    DAG = auto()
    NOT_MATERIALIZED = auto()


# These reasons rule out machines that fit a job. The text follows "The machines that fit it".
_OBSTACLE = {
    Reason.QUARANTINED: Message(
        "are quarantined",
        "`roosterd why {host}` has the diagnosis. After the repair, run `roosterd release {host}`.",
        label="whose machines are quarantined",
    ),
    Reason.BACKOFF: Message(
        "have failed to wake, or are overdue",
        "`roosterd why {host}` has the diagnosis. `roosterd release {host}` ends the wait.",
        label="whose machines have failed to wake",
    ),
    Reason.HELD: Message(
        "are held",
        "When the work is done, run `roosterd release {host}`, or end the hold in its file.",
        label="whose machines are held",
    ),
    Reason.NOT_READY: Message(
        "are up, but take no jobs just now",
        "`roosterd why {host}` has the cause.",
        label="whose machines are up but not ready",
    ),
    Reason.MISSING: Message(
        "are missing",
        "If nobody is at work on it, run `roosterd wake {host}`, or set wake.wake_missing.",
        label="whose machines are missing",
    ),
    Reason.EXCLUDED: Message(
        "are excluded by ROOSTER_UNHIBERNATE",
        "Change that expression or the node's UNHIBERNATE, or run `roosterd wake {host}`.",
        label="whose machines ROOSTER_UNHIBERNATE excludes",
    ),
    Reason.UNWAKEABLE: Message(
        "cannot be woken",
        "Give {host} a MAC in the inventory, or another method; check with `roosterd inventory`.",
        label="whose machines cannot be woken",
    ),
    Reason.SLOT_CONSTRAINT: Message(
        "are left out by NEGOTIATOR_SLOT_CONSTRAINT",
        "Change that expression on the negotiator, or what it reads in the ad of {host}.",
        label="whose machines the negotiator leaves out",
    ),
    Reason.BROKEN: Message(
        "have broken slots",
        "`condor_status -af SlotBrokenReason {host}` has the cause. Restart the startd after.",
        label="whose slots are broken",
    ),
}

OBSTACLE = {reason: row._replace(for_users=_USE_OTHERS) for reason, row in _OBSTACLE.items()}

# The label follows a number of idle jobs. Reasons are shown in the order of these rows.
REASON = {
    Reason.ROOM: Message(
        "There is room for it on {hosts}, so it needs no wake.",
        "If it does not, check that the negotiator runs, and ask `condor_q -better-analyze`.",
        label="with room on machines that are up",
        for_users="If it does not start within minutes, ask `condor_q -better-analyze`.",
    ),
    Reason.WAKING: Message("{hosts} {are} waking for it{when}.", label="with a machine waking"),
    Reason.QUEUED: Message("It needs {hosts} woken, {why}.", "{remedy}", label="needing a wake"),
    Reason.SHORT_JOBS: Message(
        "Running machines will get to it sooner than a sleeper could boot, so none is woken.",
        "Nothing to do. To wake more eagerly, lower negotiation.patience.",
        label="that running machines will take sooner",
        for_users=WAIT,
    ),
    Reason.CONCURRENCY_LIMIT: Message(
        "It waits behind the concurrency limit {name}, which is {size:g}; waking a machine would "
        "not help.",
        "Wait for one of those to end, or raise {knob}_LIMIT on the negotiator.",
        label="behind a concurrency limit",
        for_users=_WAIT_FOR_OTHERS,
    ),
    Reason.GROUP_QUOTA: Message(
        "It waits behind the quota of group {name}, which is {size:g}; waking a machine would not "
        "help.",
        "Wait for one of those to end, or raise the quota, or set GROUP_ACCEPT_SURPLUS_{name}, on "
        "the negotiator.",
        label="behind a group quota",
        for_users=_WAIT_FOR_OTHERS,
    ),
    Reason.CEILING: Message(
        "It waits behind the ceiling of {name}, which is {size:g}; waking a machine would not "
        "help.",
        "Wait for one of those to end, or raise it with `condor_userprio -setceiling`.",
        label="behind a submitter ceiling",
        for_users=_WAIT_FOR_OTHERS,
    ),
    Reason.MAX_JOBS_RUNNING: Message(
        "It waits behind the limit on running jobs of {name}, which is {size:g}; waking a machine "
        "would not help.",
        "Wait for one of those to end, or raise MAX_JOBS_RUNNING on the schedd, or the user's or "
        "project's MaxJobsRunning with `condor_qusers`.",
        label="behind a schedd's limit on running jobs",
        for_users=_WAIT_FOR_OTHERS,
    ),
    Reason.CURBED: Message(
        "Its schedd asks for no machines just now, because its CURB_MATCHMAKING is true.",
        "Wait: by default that means an overloaded schedd, or a full queue of file transfers.",
        label="whose schedd curbs matchmaking",
    ),
    Reason.COOL_DOWN: Message(
        "It is cooling down after its last attempt, so its schedd asks for no machine.",
        "Wait for its JobCoolDownExpiration, which SYSTEM_ON_VACATE_COOL_DOWN sets.",
        label="cooling down",
    ),
    Reason.DEFERRED: Message(
        "It is deferred, and does not ask for a machine yet.",
        "Make deferral_prep_time longer than a boot, so that a sleeper can be up in time.",
        label="deferred",
    ),
    Reason.NOT_FLOCKING: Message(
        "Its schedd belongs to another pool, and is not flocking its user's jobs to this one now.",
        "Wait: a schedd flocks once its own pool has no machine. MIN_FLOCK_LEVEL makes it do so "
        "always.",
        label="not flocking to this pool",
        for_users=WAIT,
    ),
    Reason.JOB_CONSTRAINT: Message(
        "The negotiator leaves it out, because it does not meet NEGOTIATOR_JOB_CONSTRAINT.",
        "See `condor_config_val -negotiator NEGOTIATOR_JOB_CONSTRAINT`, and change it or the job.",
        label="that the negotiator leaves out",
        for_users="Compare the job with `condor_config_val -negotiator NEGOTIATOR_JOB_CONSTRAINT`.",
    ),
    Reason.SUBMITTER_CONSTRAINT: Message(
        "The negotiator leaves its submitter out, by NEGOTIATOR_SUBMITTER_CONSTRAINT.",
        "See `condor_config_val -negotiator NEGOTIATOR_SUBMITTER_CONSTRAINT`, and change it.",
        label="whose submitter the negotiator leaves out",
        for_users=ASK,
    ),
    Reason.ROOM_UNUSED: Message(
        "The negotiator has not started it where there was room, nor matched it to a sleeper.",
        "Read the NegotiatorLog and the SchedLog, and ask `condor_q -better-analyze`. roosterd "
        "wakes a sleeper as soon as the negotiator matches one.",
        label="that the negotiator does not start on free slots",
        for_users=_ANALYZE,
    ),
    Reason.FUTILE: Message(
        "Machines were woken for jobs like it and ran none, so such wakes are paused.",
        "`roosterd timeline` for the job names those machines, and `roosterd why` for one of them "
        "gives the cause. `roosterd release --user {user}` ends the pause.",
        label="whose last wakes ran nothing",
        for_users=f"{_ANALYZE} Your administrator can end the pause: "
        "`roosterd release --user {user}`.",
    ),
    Reason.TOO_WIDE: Message(
        "It is a parallel job that needs {width} slots at once, and fewer can be had.",
        "Lower machine_count, or give more machines its DedicatedScheduler.",
        label="needing more slots at once than there are",
        for_users="Lower machine_count.",
    ),
    Reason.BUSY: Message(
        "Every machine that fits it is full or spoken for.",
        "Wait for a job to end, or add machines.",
        label="whose machines are all full",
        for_users="Wait for a job to end, or ask for less, so that more machines fit.",
    ),
    **OBSTACLE,
    Reason.NO_FIT: Message("No machine fits it: {why}.", "{remedy}", label="that no machine fits"),
    Reason.NOT_EXAMINED: Message(
        "roosterd has not examined it: it has only just become idle, or the queue is too varied.",
        "Ask again. If the answer stays, raise negotiation.budget.",
        label="not examined yet",
        for_users="Ask again in a minute.",
    ),
}

JOB_REASON = {
    JobReason.RUNNING: Message("It is {status}{where}, since {since}."),
    JobReason.FINISHED: Message("It finished{where} at {since}."),
    JobReason.REMOVED: Message("It was removed at {since}."),
    JobReason.JOB_HELD: Message(
        "It is held, so nothing is woken for it: {why}",
        "Deal with that, then run `condor_release -name {job.schedd} {job}`.",
    ),
    JobReason.DEFERRED: Message(
        "It is deferred until {at}, which is in {left}.",
        "Make deferral_prep_time longer than a boot, so that a sleeper can be up in time.",
    ),
    JobReason.DEFERRAL_MISSED: Message(
        "It has missed its deferral time, {at}, and no longer matches any machine.",
        "Submit it again, with a longer deferral_window or deferral_prep_time.",
    ),
    JobReason.SCHEDD_LEFT_OUT: Message(
        "Its schedd does not meet pool.schedd_constraint, so roosterd wakes nothing for it.",
        "Change that setting, or submit the job to another schedd.",
        for_users="Wait for a machine that is up, or submit the job on another access point.",
    ),
    JobReason.SKIPPED: Message(
        "roosterd cannot plan for it: {cause}.",
        "Simplify its requirements, and change them with `condor_qedit` or submit it again.",
    ),
    JobReason.NEEDS_NO_MACHINE: Message(
        "It is a {universe} universe job, which needs no machine of this pool.",
        "Ask its schedd: `condor_q -name {job.schedd} -better-analyze {job}`.",
    ),
    JobReason.MANAGED_ELSEWHERE: Message(
        "The job router, or another daemon, has taken it over, so it does not run itself.",
        "Ask about its copy, which `condor_q -name {job.schedd} -af RoutedToJobId {job}` names.",
    ),
    JobReason.PAUSED: Message(
        "It needs {hosts} woken, but roosterd is paused.", "{remedy}", for_users=ASK
    ),
    JobReason.NOT_RUNNING: Message(
        "It needs {hosts} woken, but {why}.", START_DAEMON, for_users=ASK
    ),
    JobReason.PREEMPTION: Message("{lead} {verdict}", "{remedy}"),
    JobReason.MIXED: Message("It is one of {total} like jobs with different fates: {parts}.", ""),
    JobReason.DAG: Message("It is a DAG, with {counts}.", "{remedy}"),
    JobReason.NOT_MATERIALIZED: Message(
        "It is not yet materialized: its cluster has made {made} of its jobs, {why}.", "{remedy}"
    ),
}

# The text says what was seen, and follows a number of jobs.
DISAGREEMENT = {
    Disagreement.ROOM_UNUSED: Message(
        "stayed idle through two negotiator cycles beside free slots that seem to fit, on {hosts}"
    ),
    Disagreement.WAKE_UNUSED: Message("did not start on a machine that was woken for such jobs"),
    Disagreement.NOT_MATCHED: Message(
        "got no match from the negotiator, though the sleeper {hosts} seems to fit"
    ),
    Disagreement.MATCHED: Message(
        "got a match with {hosts} from the negotiator, which roosterd did not expect"
    ),
    Disagreement.UNREAD: Message(
        "got a match with {hosts} from the negotiator, and roosterd could not examine them"
    ),
}
