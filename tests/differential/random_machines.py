"""Generates machines, and the configuration that they share with the manager."""

from tests.differential.case import Machine

NAMES = ("n1", "n2", "n3", "n4")

# The pool defines TODAY and MINUTE when it starts a node. No policy changes within two hours.
START_POLICIES = (
    'TARGET.Owner == "alice"',
    'TARGET.Owner =!= "bob"',
    'regexp("^(bob|carol)@", TARGET.User)',
    "TARGET.Project =!= 2",
    "Project == Rack || Rack == 3",
    'stringListMember(TARGET.Experiment, "atlas,cms")',
    "TARGET.RequestCpus >= 2",
    "TARGET.RequestMemory <= 512",
    "TARGET.RequestMemory * 2 <= MY.TotalMemory",
    "ClockDay != ($(TODAY) + 3) % 7",
    "ClockDay == ($(TODAY) + 3) % 7 || TARGET.Project =?= 1",
    "(ClockMin - $(MINUTE) + 1450) % 1440 < 180",
    '(ClockMin - $(MINUTE) + 1450) % 1440 > 180 || TARGET.Owner == "carol"',
    "TARGET[MY.Wanted] =?= true",
    "TARGET[MY.Wanted] =!= true",
    'eval(strcat("TARGET.Want", "Short")) =?= true',
    " && ".join(f"TARGET.Option{number} =!= true" for number in range(40)),
    " || ".join(f"TARGET.Option{number} =?= true" for number in range(40)),
    "false",
)
# These read attributes that differ between a partitionable slot and its dynamic slots.
POLICIES_ON_SLOT_SIZE = (
    "TARGET.RequestCpus < MY.Cpus",
    "MY.Memory >= 1024",
    "DynamicSlot =!= true",
    "TARGET.RequestMemory * 2 <= MY.TotalSlotMemory",
)
CONSUMPTION_POLICIES = (
    "CONSUMPTION_CPUS = TARGET.RequestCpus",
    "CONSUMPTION_CPUS = quantize(TARGET.RequestCpus, {2})",
    "CONSUMPTION_MEMORY = quantize(TARGET.RequestMemory, {512})",
)
ROUNDINGS = (
    "MODIFY_REQUEST_EXPR_REQUESTMEMORY = quantize(RequestMemory, {1024})",
    "MODIFY_REQUEST_EXPR_REQUESTMEMORY = RequestMemory",
    "MODIFY_REQUEST_EXPR_REQUESTMEMORY = max({RequestMemory, RequestCpus * 512})",
    "MODIFY_REQUEST_EXPR_REQUESTCPUS = quantize(RequestCpus, {2})",
)
SLOT_WEIGHTS = ("SLOT_WEIGHT = 2 * Cpus", "SLOT_WEIGHT = Memory / 128")
# The negotiator sees a job attribute whose name a policy computes only if it is listed here.
# WantLong is left out, as at a site that does not know this.
SIGNIFICANT = "ADD_SIGNIFICANT_ATTRIBUTES = WantShort"


def random_machines(rng):
    """Returns the machines and the shared configuration."""
    rounding = [rng.choice(ROUNDINGS)] if rng.random() < 0.3 else []
    weight = [rng.choice(SLOT_WEIGHTS)] if rng.random() < 0.25 else []
    machines = tuple(_machine(rng, name, bool(rounding)) for name in NAMES)
    return machines, (*rounding, *weight, SIGNIFICANT)


def _machine(rng, name, rounds):
    static = rng.random() < 0.25
    cpus = rng.choice([1, 2, 3] if static else [1, 2, 4, 4, 6, 16])
    memory = cpus * rng.choice([256, 500, 512, 1024, 1024, 2048])
    # A startd grants the exact request where the rounded one does not fit, so the last job gains.
    order_matters = not static and (rounds or memory % 128 != 0)
    attributes = {"Rack": rng.randint(1, 3)}
    if rng.random() < 0.5:
        attributes["HasFoo"] = "true"
    config = []
    if rng.random() < 0.03:
        config.append(f"START = {rng.choice(POLICIES_ON_SLOT_SIZE)}")
        order_matters = True
    elif rng.random() < 0.55:
        config.append(f"START = {rng.choice(START_POLICIES)}")
        if "MY.Wanted" in config[-1]:
            attributes["Wanted"] = rng.choice(['"WantShort"'] * 3 + ['"WantLong"'])
    if not static:
        if rng.random() < 0.3:
            capabilities = [rng.choice([7.5, 8.0]) for _ in range(rng.randint(1, 3))]
            words = " ".join(map(str, capabilities))
            config.append(f"MACHINE_RESOURCE_INVENTORY_GPUs = $(LIST_GPUS) {words}")
            order_matters |= len(set(capabilities)) > 1
        if rng.random() < 0.3:
            config.append(f"MACHINE_RESOURCE_Tokens = {rng.randint(1, 4)}")
        if rng.random() < 0.15:
            config += ["CONSUMPTION_POLICY = true", rng.choice(CONSUMPTION_POLICIES)]
    config += [f"{attribute} = {value}" for attribute, value in attributes.items()]
    config.append(f"STARTD_ATTRS = {' '.join(attributes)}")
    return Machine(name, cpus, memory, static, tuple(config), order_matters)
