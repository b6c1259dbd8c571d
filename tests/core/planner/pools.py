"""Small pools for the planner's stories. The ads read as the real daemons write them."""

from dataclasses import replace

import htcondor2  # noqa: F401  (The import lets an unscoped reference reach the other ad.)

from roosterd.core.classads.ad import Ad
from roosterd.core.enums.jobs import Reason
from roosterd.core.matching.job_class import JobClass, class_key
from roosterd.core.matching.slot import Slot
from roosterd.core.planner.plan import MachineInput, PlannerInput
from roosterd.core.planner.planner import Planner
from roosterd.core.planner.snapshot import NegotiatorConfig, Snapshot, running_jobs
from roosterd.core.policy import PlannerSettings

SCHEDD = "cm.test"
WITHIN_LIMITS = " && ".join(
    f"MY.{name} > 0 && TARGET.Request{name} <= MY.{name}" for name in ("Cpus", "Memory", "Disk")
)
USUAL_REQUIREMENTS = (
    '(TARGET.Arch == "X86_64") && (TARGET.OpSys == "LINUX") && (TARGET.Disk >= RequestDisk)'
    " && (TARGET.Memory >= RequestMemory)"
)


def text_of(attributes):
    return "[" + "; ".join(f"{name} = {value}" for name, value in attributes.items()) + "]"


def slot_attributes(machine, cpus=1, memory=65536, disk=10**8, number=1, custom=None, **more):
    """Returns a sleeping partitionable slot's attributes. `custom` counts other resources."""
    custom = custom or {}
    amounts = {"Cpus": cpus, "Memory": memory, "Disk": disk, **custom}
    limits = [f"(TARGET.Request{n} =?= undefined || MY.{n} >= TARGET.Request{n})" for n in custom]
    return {
        "Name": f'"slot{number}@{machine}"',
        "Machine": f'"{machine}"',
        "Arch": '"X86_64"',
        "OpSys": '"LINUX"',
        "State": '"Unclaimed"',
        "Activity": '"Idle"',
        "Offline": True,
        "PartitionableSlot": True,
        "MachineResources": f'"{" ".join(amounts)} Swap"',
        **amounts,
        **{f"TotalSlot{name}": amount for name, amount in amounts.items()},
        "Start": True,
        "Rank": 0.0,
        "Requirements": "START && (WithinResourceLimits)",
        "WithinResourceLimits": f"({' && '.join([WITHIN_LIMITS, *limits])})",
        "Unhibernate": "MY.MachineLastMatchTime =!= undefined",
        **more,
    }


def slot(machine, **options):
    return Slot(Ad.parse(text_of(slot_attributes(machine, **options))))


def gpus(*capabilities):
    """Returns the options for a slot with GPUs of these capabilities."""
    cards = {f"GPUs_GPU_{i}": f"[ Capability = {each} ]" for i, each in enumerate(capabilities)}
    return {"custom": {"GPUs": len(cards)}, "AvailableGPUs": f"{{ {','.join(cards)} }}", **cards}


def job_attributes(cpus=1, memory=128, user="alice", needs="", **more):
    return {
        "User": f'"{user}@test"',
        "Cmd": '"/bin/sleep"',
        "JobUniverse": 5,
        "RequestCpus": cpus,
        "RequestMemory": memory,
        "RequestDisk": 1024,
        "Rank": 0.0,
        "Requirements": f"({needs}) && {USUAL_REQUIREMENTS}" if needs else USUAL_REQUIREMENTS,
        **more,
    }


def jobs(count, **options):
    ad = Ad.parse(text_of(job_attributes(**options)))
    return JobClass(class_key(SCHEDD, ad), SCHEDD, ad, count)


class Site:
    """Machines, idle jobs and one planner that lives through every `plan`."""

    def __init__(self, planner=None):
        self.planner = planner or Planner()
        self.machines, self.machine_inputs, self.classes, self.running = {}, {}, [], {}
        self.negotiator, self.now = NegotiatorConfig(), 1_000_000.0
        self.more = {}  # These are further fields of the Snapshot.

    def add(self, names, availability=Reason.QUEUED, static=0, records=None, **options):
        """Adds sleepers, by default. `static` counts static slots; `records` go in MachineInput."""
        options = {"Offline": availability is not Reason.ROOM, **options}
        if static:
            options = {"PartitionableSlot": False, "Requirements": "START", **options}
        for name in names.split():
            numbers = range(1, max(1, static) + 1)
            self.machines[name] = [slot(name, number=n, **options) for n in numbers]
            seconds = 0.0 if availability is Reason.ROOM else 300.0
            fields = {"seconds": seconds, **(records or {})}
            self.machine_inputs[name] = MachineInput(availability, **fields)

    def add_busy(self, name, user="alice", **options):
        """Adds a machine that is up, with its one slot running a job."""
        claim = {"State": '"Claimed"', "Activity": '"Busy"', "RemoteUser": f'"{user}@test"'}
        self.add(name, Reason.ROOM, static=1, **claim, **options)

    def run(self, job, count, age=0, **options):
        """Adds machines that are up, each running a job like this one."""
        self.running[job.runtime_key] = count
        stem, started = f"busy{len(self.machines)}-", self.now - age
        self.add_busy(names(count, stem), job.user.partition("@")[0], JobStart=started, **options)

    def submit(self, count=1, **options):
        self.classes.append(jobs(count, **options))
        return self.classes[-1]

    def start(self, wakes):
        for name, _, shares, _ in wakes:
            self.machine_inputs[name] = self.machine_inputs[name]._replace(
                availability=Reason.WAKING, jobs=shares
            )

    def plan(self, spent=lambda: 0.0, planning=None, **planner_input):
        snapshot = Snapshot(self.machines, self.classes, self.running, self.negotiator, **self.more)
        snapshot = replace(snapshot, running_jobs=running_jobs(self.machines))
        planner_input = PlannerInput(
            self.now, planning or PlannerSettings(), self.machine_inputs, **planner_input
        )
        return self.planner.plan(snapshot, planner_input, spent)

    def woken(self, **options):
        return [wake.machine for wake in self.plan(**options).wakes]


def names(count, stem="n"):
    return " ".join(f"{stem}{number:02}" for number in range(count))
