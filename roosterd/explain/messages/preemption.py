"""The words for each verdict on preemption. Light commands do not load the analysis behind it."""

from roosterd.core.analysis.preemption import PreemptionVerdict
from roosterd.explain.messages.message import WAIT, Message

PREEMPTION_VERDICT = {
    PreemptionVerdict.UNREADABLE: Message(
        "Cannot know whether it will preempt: the negotiator's rules or the slots are unreadable.",
        "Check that the negotiator runs, and that you have READ rights on it and on the collector.",
    ),
    PreemptionVerdict.PARALLEL: Message(
        "Cannot know whether it will preempt: the schedd gathers a parallel job's slots itself.",
        "Read the dedicated scheduler's lines in the SchedLog.",
    ),
    PreemptionVerdict.NOTHING_BUSY: Message(
        "There is nothing to preempt: no machine is running a job.",
        "Look at why the idle and sleeping machines do not fit it.",
    ),
    PreemptionVerdict.NO_MATCH: Message(
        "It cannot preempt: no busy machine would match it even with the running jobs gone.",
        "Change the failing clause, in the job's Requirements or in the machine's START.",
        for_users="Change the job's failing clause, or meet the machine's START.",
    ),
    PreemptionVerdict.DISABLED: Message(
        "It cannot preempt: NEGOTIATOR_CONSIDER_PREEMPTION is false, which also stops RANK.",
        "Wait for a job to end, or set NEGOTIATOR_CONSIDER_PREEMPTION = true.",
    ),
    PreemptionVerdict.VACATING: Message(
        "It cannot preempt now: the slots that it needs are already being vacated.",
        "Ask again after the next negotiation cycle.",
        for_users="Ask again in a minute.",
    ),
    PreemptionVerdict.RANKED_LOWER: Message(
        "It cannot preempt: the machine's RANK of it is undefined or below the running job's.",
        "User priority never overrides RANK. Make RANK a number, at least as high for this job.",
    ),
    PreemptionVerdict.SAME_USER: Message(
        "It cannot preempt: the running jobs are its own submitter's, and RANK does not prefer it.",
        "Wait for one to end, or free a slot with condor_vacate_job. Job priority evicts nothing.",
        for_users="Wait for one of your jobs to end, or free its slot with condor_vacate_job.",
    ),
    PreemptionVerdict.PREEMPTION_REQUIREMENTS: Message(
        "It cannot preempt: PREEMPTION_REQUIREMENTS is not true for the jobs in its way.",
        "Wait for a job to end, or change PREEMPTION_REQUIREMENTS. Its default is false.",
    ),
    PreemptionVerdict.PARENT_MISMATCH: Message(
        "It cannot preempt, although RANK or PREEMPTION_REQUIREMENTS allows it: the final match is "
        "made on the partitionable slot, which lacks the running job's attributes.",
        "Keep JobStart, RemoteUser and their like out of START and Requirements. Test them in "
        "PREEMPTION_REQUIREMENTS, or guarantee a run time with MAXJOBRETIREMENTTIME.",
    ),
    PreemptionVerdict.PSLOT_PREEMPTION_OFF: Message(
        "It cannot preempt: it fits no single dynamic slot that it may take, and "
        "ALLOW_PSLOT_PREEMPTION is false.",
        "Set ALLOW_PSLOT_PREEMPTION = true on the negotiator, or ask for less.",
    ),
    PreemptionVerdict.EVICTS_IN_VAIN: Message(
        "It evicts the running job and still does not start, over and over: the machine's START "
        "accepts it only while another job runs.",
        "Hold the job, and take JobStart and TotalJobRunTime out of START. Guarantee a run time "
        "with MAXJOBRETIREMENTTIME.",
        for_users="Hold the job, and tell the pool's administrator.",
    ),
    PreemptionVerdict.CEILING: Message(
        "It cannot preempt: its submitter has reached the ceiling.",
        "Raise it with condor_userprio -setceiling, or wait for one of its jobs to end.",
    ),
    PreemptionVerdict.HIDDEN_VALUES: Message(
        "Cannot know whether it will preempt: PREEMPTION_REQUIREMENTS reads values that only the "
        "negotiator has.",
        "Wrap the expression in debug(), set NEGOTIATOR_DEBUG = D_FULLDEBUG, and read its log.",
    ),
    PreemptionVerdict.CLAIM_REUSE: Message(
        "The machine's RANK prefers it, but another user keeps starting jobs there, and each one "
        "begins the retirement time anew. It starves while that user has short jobs queued.",
        "Set NEGOTIATOR_CONSIDER_EARLY_PREEMPTION = true and ALLOW_PSLOT_PREEMPTION = false, or "
        "cut MAXJOBRETIREMENTTIME below those jobs' run time. CLAIM_WORKLIFE = 0 is not enough.",
    ),
    PreemptionVerdict.RETIREMENT: Message(
        "It cannot preempt until the running job's retirement time is over.",
        "Wait, or lower MAXJOBRETIREMENTTIME. If that job ends sooner, its user may reuse the "
        "claim, and the time begins anew.",
    ),
    PreemptionVerdict.FAIR_SHARE: Message(
        "Cannot know whether it will preempt: every other check has passed, but its submitter or "
        "group may have used up its share.",
        "Compare usage and share with condor_userprio -allusers -quotas.",
    ),
    PreemptionVerdict.PENDING: Message(
        "A job of its submitter has the next claim, and waits for the running job to retire.",
        for_users=WAIT,
    ),
    PreemptionVerdict.BY_PRIORITY: Message(
        "It will preempt a running job by user priority.", for_users=WAIT
    ),
    PreemptionVerdict.BY_RANK: Message(
        "It will preempt a running job, because the machine's RANK prefers it.", for_users=WAIT
    ),
}
