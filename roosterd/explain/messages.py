"""Plain words for the codes that `status`, `plan` and the other commands show."""

from roosterd.core.enums import Cause, Diagnosis, Limit, Reason

LIMITS = {
    Limit.DRY_RUN: "roosterd runs with --dry-run",
    Limit.PAUSED: "roosterd is paused",
    Limit.DISABLED: "a negative rooster.interval turns waking off",
    Limit.POOL_UNKNOWN: "the collector has yet to hear from every machine",
    Limit.SCHEDD_UNKNOWN: "its jobs' schedd does not answer",
    Limit.NEXT_PLAN: "it is about to start",
    Limit.BREAKER: "many wakes failed together, so roosterd tries slowly",
    Limit.MAX_UNHIBERNATE: "rooster.max_unhibernate is reached",
    Limit.MAX_BOOTING: "rooster.max_booting is reached",
    Limit.GROUP_MAX_UNHIBERNATE: "its group's max_unhibernate is reached",
    Limit.GROUP_MAX_BOOTING: "its group's max_booting is reached",
    Limit.MAX_POWERED: "rooster.max_powered is reached",
    Limit.MAX_WATTS: "rooster.max_watts is reached",
    Limit.FIRST_USE: "machines already woken for these jobs have yet to run one",
}
CAUSES = {
    Cause.MANUAL: "by command",
    Cause.DEMAND: "for idle jobs",
    Cause.SHADOWING: "because the negotiator prefers it to a machine that is up",
    Cause.UNHIBERNATE: "because UNHIBERNATE is true",
    Cause.SPARE: "as a warm spare",
    Cause.TRIAL: "as a trial",
}
DIAGNOSES = {
    Diagnosis.NO_MAC: "no usable MAC",
    Diagnosis.BMC_UNREACHABLE: "BMC unreachable",
    Diagnosis.CREDENTIALS_REFUSED: "credentials refused",
    Diagnosis.DEVICE_ERROR: "device error",
    Diagnosis.STILL_OFF: "still off",
    Diagnosis.NO_STARTD: "powered but no startd",
    Diagnosis.NO_ANSWER: "never joined the pool",
}
# Each follows a number of idle jobs.
REASONS = {
    Reason.ROOM: "with room on machines that are up",
    Reason.WAKING: "with a machine waking",
    Reason.QUEUED: "needing a wake",
    Reason.DRAINING: "that running machines will take sooner",
    Reason.CONCURRENCY_LIMIT: "behind a concurrency limit",
    Reason.GROUP_QUOTA: "behind a group quota",
    Reason.CEILING: "behind a submitter ceiling",
    Reason.FUTILE: "whose wakes were futile",
    Reason.TOO_WIDE: "needing more slots at once than there are",
    Reason.BUSY: "whose machines are all full",
    Reason.QUARANTINED: "whose machines are quarantined",
    Reason.BACKOFF: "whose machines have failed to wake",
    Reason.HELD: "whose machines are held",
    Reason.MISSING: "whose machines are missing",
    Reason.EXCLUDED: "whose machines ROOSTER_UNHIBERNATE excludes",
    Reason.UNWAKEABLE: "whose machines cannot be woken",
    Reason.NO_FIT: "that no machine fits",
    Reason.NOT_EXAMINED: "not examined yet",
}
INSTALL_GATE = (
    "write out the drop-ins with `roosterd config files DIR`, install "
    "DIR/config/condor/execute-node.conf as /etc/condor/config.d/99-roosterd.conf on the node, "
    "and run `condor_restart -peaceful -startd` there"
)
GATE_FAILURES = {
    "not_installed": f"it has no gate, so jobs can still start there; {INSTALL_GATE}",
    "bypassed": "its START gets past the gate; read the drop-in last, after any START of your own",
    "refused": "it did not take the order to close its gate; see `roosterd why` for the host",
    "not_closing": "its gate has not closed; see its StartLog",
    "not_opening": "it did not take the order to open its gate; see `roosterd why` for the host",
}
REFUSALS = {
    "no_mac": "it has no usable MAC and no other method; add it to the inventory",
    "stopping": "it is being powered down; try again when it is asleep",
    "no_sleep_method": "its group has no sleep_method; power-down is opt-in",
    "cannot_be_woken": "roosterd could not wake it again; check its MAC and ROOSTER_UNHIBERNATE",
    "not_up": "it is not up",
    "not_idle": "it is running a job; use `roosterd drain --then off`",
    "needed": "waiting jobs need it, or UNHIBERNATE would wake it again",
    "warm_spare": "it is a warm spare of its group",
    "pool_unknown": "roosterd cannot see every idle job just now; see `roosterd status`",
    "did_not_go_down": "it did not go down in time, and takes jobs again",
    "fence_failed": "its startd could not be stopped from taking jobs",
    "still_advertised": "the collector still has its ad; invalidate that first",
}
