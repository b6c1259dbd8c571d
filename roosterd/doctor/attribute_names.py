"""The ClassAd attributes that policies use. A name that is nearly one of them is a likely slip."""

from collections.abc import Collection

from roosterd.errors import nearest

_ADDED_BY_THE_NEGOTIATOR = """
    SubmitterUserPrio SubmittorPrio SubmitterUserResourcesInUse SubmitterGroup SubmitterGroupQuota
    SubmitterGroupResourcesInUse SubmitterNegotiatingGroup SubmitterAutoregroup RemoteUserPrio
    RemoteUserFloor RemoteUserResourcesInUse RemoteGroup RemoteGroupQuota RemoteGroupResourcesInUse
    RemoteNegotiatingGroup RemoteAutoregroup MachineLastMatchTime MachineMatchCount
"""
_OF_SLOTS = """
    Activity AccountingGroup Arch AssignedGPUs AvailableGPUs ChildCpus ChildMemory ChildRemoteUser
    ClientMachine ClockDay ClockMin CondorLoadAvg ConsoleIdle Cpus CpuBusy CpuBusyTime CpuIsBusy
    CurrentRank CurrentTime DaemonStartTime DedicatedScheduler DetectedCpus DetectedGPUs
    DetectedMemory Disk Draining DynamicSlot EnteredCurrentActivity EnteredCurrentState
    FileSystemDomain GPUs HasDocker HasSingularity HibernationLevel HibernationState IsWakeAble
    IsWakeOnLanEnabled IsValidCheckpointPlatform JobId JobStart JobStarts KeyboardIdle KFlops
    LastHeardFrom LastPeriodicCheckpoint LoadAvg Machine MachineMaxVacateTime MaxJobRetirementTime
    Memory Mips MyCurrentTime Name NumDynamicSlots Offline OpSys OpSysAndVer OpSysMajorVer
    PartitionableSlot PreemptingAccountingGroup PreemptingOwner PreemptingRank PreemptingUser Rank
    RemoteOwner RemoteUser RetirementTimeRemaining SlotID SlotType SlotTypeID SlotWeight Start State
    TotalClaimRunTime TotalClaimSuspendTime TotalCondorLoadAvg TotalCpus TotalDisk TotalGPUs
    TotalJobRunTime TotalJobSuspendTime TotalLoadAvg TotalMemory TotalSlotCpus TotalSlotDisk
    TotalSlotGPUs TotalSlotMemory TotalSlots TotalTimeUnclaimedIdle UidDomain Unhibernate
    VirtualMemory WithinResourceLimits
"""
_OF_JOBS = """
    AcctGroup AcctGroupUser ClusterId ConcurrencyLimits CpusUsage DAGManJobId DiskUsage
    EnteredCurrentStatus ExecutableSize GlobalJobId GPUsUsage ImageSize InteractiveJob JobBatchName
    JobCurrentStartDate JobCurrentStartExecutingDate JobMaxVacateTime JobPrio JobRunCount
    JobStartDate JobStatus JobUniverse MemoryUsage NiceUser NumJobMatches NumJobStarts
    NumShadowStarts Owner ProcId ProjectName QDate RemoteSysCpu RemoteUserCpu RemoteWallClockTime
    RequestCpus RequestDisk RequestGPUs RequestMemory RequireGPUs Requirements ResidentSetSize
    Scheduler User WantDocker WantGracefulRemoval
"""
_KNOWN = {n.lower(): n for n in f"{_ADDED_BY_THE_NEGOTIATOR}{_OF_SLOTS}{_OF_JOBS}".split()}
_VERY_ALIKE = 0.87


def meant_by(name: str, in_use: Collection[str]) -> str | None:
    """Returns the attribute that the name misspells. `in_use` has further names, in lower case."""
    if (word := name.lower()) in _KNOWN or word in in_use:
        return None
    return _KNOWN[near] if (near := nearest(word, _KNOWN, _VERY_ALIKE)) else None
