"""Generates a case from a seed. Neighbouring seeds share machines, which are slow to restart."""

import random
from dataclasses import replace

from tests.differential.case import Case, Cluster
from tests.differential.random_machines import random_machines
from tests.realpool.pool import USERS

SEEDS_PER_MACHINE_SET = 4

CONSTRAINTS = (
    "NEGOTIATOR_SLOT_CONSTRAINT = Rack != 2",
    "NEGOTIATOR_SLOT_CONSTRAINT = HasFoo",
    "NEGOTIATOR_SLOT_CONSTRAINT = PartitionableSlot =!= true || TotalSlotCpus > 2",
    "NEGOTIATOR_JOB_CONSTRAINT = Project =!= 1",
    'NEGOTIATOR_JOB_CONSTRAINT = Owner != "carol"',
    'NEGOTIATOR_SUBMITTER_CONSTRAINT = !regexp("bob@", Name)',
    'NEGOTIATOR_SUBMITTER_CONSTRAINT = regexp("(alice|bob)@", Name)',
)
REQUIREMENTS = (
    "HasFoo",
    "TARGET.HasFoo =!= true",
    "Rack >= Project",
    "Rack == 1 || TotalSlotMemory > 2000",
    'regexp("^n[13]", Machine)',
    'member(Rack, {1, 3}) && OpSys == "LINUX"',
    "ifThenElse(isUndefined(HasFoo), Rack > 1, TotalCpus >= 2)",
    "time() > QDate - 60 && TARGET.Rack != 2",
    "TARGET.PartitionableSlot =?= true || TARGET.DynamicSlot =?= true",
    "TARGET.NoSuchAttribute > 0",
    'TARGET[strcat("Ra", "ck")] =?= 1',
)
REQUIREMENTS_ON_WHAT_IS_LEFT = ("TARGET.Cpus >= 2", "TARGET.Memory / TARGET.Cpus >= 500")
REQUESTS_OF_TARGET = (
    "request_cpus = TARGET.Cpus",
    "request_cpus = ifThenElse(TARGET.Cpus >= 2, 2, 1)",
    "request_memory = TARGET.TotalSlotMemory / 2",
)
ATTRIBUTES = (
    ("+Project = 1", "+Project = 2", "+Project = 3"),
    ('+Experiment = "cms"', '+Experiment = "lhcb"'),
    ("+WantShort = true",),
    ("+WantLong = true",),
    ("+Option7 = true", "+Option39 = true", "+Option39 = false"),
)
GROUPS = ("physics", "physics.cms", "biology")


def random_case(seed):
    machines, shared = random_machines(random.Random(f"machines {seed // SEEDS_PER_MACHINE_SET}"))
    rng = random.Random(f"queue {seed}")
    # Clusters that each have a machine to themselves leave nothing for the order to decide.
    pinned = rng.random() < 0.35
    chosen = rng.sample(machines, rng.randint(3, 4) if pinned else rng.randint(1, 4))
    clusters = [_cluster(rng, index, machine, pinned) for index, machine in enumerate(chosen)]
    case = Case(machines, tuple(clusters), shared)
    for chance, add in (
        (0.25, _with_constraint),
        (0.2, _with_concurrency_limits),
        (0.2, _with_groups),
        (0.1, _with_max_jobs_running),
    ):
        if rng.random() < chance:
            case = add(rng, case)
    return case


def _cluster(rng, index, machine, pinned):
    jobs_differ = rng.random() < (0.4 if machine.cpus > 8 else 0.1)
    count = 14 if jobs_differ and machine.cpus > 8 else rng.choice([1, 2, 3, 5, 8])
    requests = _requests(rng, index, machine, jobs_differ)
    requirements = [f'TARGET.Machine == "{machine.name}.pool.test"'] if pinned else []
    if rng.random() < (0.15 if pinned else 0.5):
        requirements.append(rng.choice(REQUIREMENTS + REQUIREMENTS_ON_WHAT_IS_LEFT))
    order_matters = any(each in REQUIREMENTS_ON_WHAT_IS_LEFT for each in requirements)
    order_matters |= any(each in REQUESTS_OF_TARGET for each in requests)
    submit = [*requests, *(rng.choice(each) for each in ATTRIBUTES if rng.random() < 0.6)]
    if requirements:
        submit.append(f"requirements = {' && '.join(f'({each})' for each in requirements)}")
    materialized = None
    if not jobs_differ and rng.random() < 0.2:
        materialized = rng.randint(2, 4)
        submit.append(f"{rng.choice(['max_idle', 'max_materialize'])} = {materialized}")
    if rng.random() < (0.4 if materialized else 0.05):
        submit.append("hold = true")
    elif rng.random() < 0.1:
        submit += [f"due = $(now) + {rng.choice([200, 86400])}", "deferral_time = $INT(due)"]
    return Cluster(
        user=rng.choice(list(USERS)),
        count=count,
        submit=tuple(submit),
        jobs_differ=jobs_differ,
        materialized=materialized,
        order_matters=order_matters,
    )


def _requests(rng, index, machine, jobs_differ):
    """Most requests fit the machine, so that they seldom hide what the policies would do."""
    slots = machine.cpus if machine.static else 1

    def amount(choices, available):
        fitting = [each for each in choices if each <= available / slots]
        return rng.choice(fitting if rng.random() < 0.9 else choices)

    requests = {
        "request_cpus": amount([1, 1, 1, 1, 2, 2, 3], machine.cpus),
        "request_memory": amount([100, 128, 200, 256, 500, 600, 1000], machine.memory),
        # No two clusters ask for the same disk, so the plan never reports them as one class.
        "request_disk": rng.choice([1000] * 26 + [300_000] * 3 + [10**9]) + index,
    }
    if jobs_differ:
        requests["request_cpus"] = 1
        requests["request_memory"] = f"{rng.choice([50, 120])} + $(Process) * {rng.choice([1, 40])}"
    elif rng.random() < 0.15:
        name, _, expression = rng.choice(REQUESTS_OF_TARGET).partition(" = ")
        requests[name] = expression
    config = " ".join(machine.config)
    if rng.random() < (0.4 if "GPUs" in config else 0.01):
        requests["request_gpus"] = rng.choice([1, 1, 2])
        if rng.random() < 0.5:
            requests["require_gpus"] = "Capability >= 8.0"
    if rng.random() < (0.4 if "Tokens" in config else 0.01):
        requests["request_tokens"] = rng.choice([1, 1, 2])
    return [f"{name} = {value}" for name, value in requests.items()]


def _with(case, config, clusters=None):
    clusters = case.clusters if clusters is None else tuple(clusters)
    return replace(case, manager_config=(*case.manager_config, *config), clusters=clusters)


def _limited(cluster, limits, *submit):
    return replace(cluster, submit=(*cluster.submit, *submit), limits=cluster.limits.union(limits))


def _with_constraint(rng, case):
    return _with(case, [rng.choice(CONSTRAINTS)])


def _with_concurrency_limits(rng, case):
    config = [f"DB_LIMIT = {rng.randint(0, 5)}", f"CONCURRENCY_LIMIT_DEFAULT = {rng.randint(1, 4)}"]
    clusters = []
    for cluster in case.clusters:
        if limits := rng.choice([(), ("db",), ("db",), ("db:2",), ("licence",), ("db", "licence")]):
            names = [limit.partition(":")[0] for limit in limits]
            cluster = _limited(cluster, names, f"concurrency_limits = {','.join(limits)}")
        clusters.append(cluster)
    return _with(case, config, clusters)


def _with_groups(rng, case):
    config = [
        f"GROUP_NAMES = {', '.join(GROUPS)}",
        f"GROUP_QUOTA_physics = {rng.randint(2, 5)}",
        rng.choice(["GROUP_QUOTA_physics.cms = 1", "GROUP_QUOTA_DYNAMIC_physics.cms = 0.5"]),
        rng.choice(["GROUP_QUOTA_biology = 2", "GROUP_QUOTA_DYNAMIC_biology = 0.25"]),
    ]
    if rng.random() < 0.3:
        config.append(rng.choice(["GROUP_ACCEPT_SURPLUS = true", "GROUP_AUTOREGROUP = true"]))
    machine_config = (line for machine in case.machines for line in machine.config)
    config_text = " ".join([*case.shared_config, *machine_config])
    uneven = any(
        word in config_text for word in ("= Memory /", "REQUESTCPUS", "CONSUMPTION_CPUS = quantize")
    )
    clusters = []
    for cluster in case.clusters:
        if group := rng.choice([*GROUPS, None]):
            cluster = _limited(cluster, [group.partition(".")[0]], f"accounting_group = {group}")
            cpus_vary = any(line in REQUESTS_OF_TARGET for line in cluster.submit)
            cluster = replace(cluster, weight_varies=uneven or cpus_vary)
        clusters.append(cluster)
    return _with(case, config, clusters)


def _with_max_jobs_running(rng, case):
    clusters = [_limited(cluster, ["schedd"]) for cluster in case.clusters]
    return _with(case, [f"MAX_JOBS_RUNNING = {rng.randint(1, 6)}"], clusters)
