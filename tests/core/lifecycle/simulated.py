"""A small simulated pool with the daemon's own cycles on it, for stories about the lifecycle."""

from dataclasses import fields, replace

from roosterd.core.enums.events import EventKind
from roosterd.core.enums.power import Method, PowerOp, SleepMethod
from roosterd.core.enums.service import WindowKind
from roosterd.core.model.service import Window
from roosterd.core.policy import CalendarEntry, MachineRules, Policy, TimeSpan
from tests.simulation.controlled_daemon import ControlledDaemon
from tests.simulation.faults import FaultyPool

WITH_BMC = {"methods": (Method.WOL, Method.IPMI), "status_method": Method.IPMI}
BMC_ONLY = {"methods": (Method.IPMI,), "status_method": Method.IPMI}
POWER_DOWN = {**BMC_ONLY, "sleep_method": SleepMethod.IPMI, "sleep_after": 60, "min_awake": 60}

_OF_POOL = {field.name for field in fields(Policy)}
_SHORT = {"tick": 5, "negotiation_interval": 30, "timeout": 120, "backoff": 60, "settle": 310}


def policy(pool, own=None, **settings):
    """`settings` are fields of Policy and of MachineRules. `own` has some machines' exceptions."""
    settings = _SHORT | settings
    rules = MachineRules(**{key: value for key, value in settings.items() if key not in _OF_POOL})
    return Policy(
        default_rules=rules,
        rules={name: replace(rules, **(own or {}).get(name, {})) for name in pool.nodes},
        **{key: value for key, value in settings.items() if key in _OF_POOL},
    )


def declared(hold, *names):
    """Returns the calendar that a [[hold]] table makes, for these machines or for all."""
    machines, span = frozenset(names) or None, TimeSpan(hold.since, hold.until)
    window = Window(WindowKind.HOLD, hold.reason, "", hold.by, hold.file, machines, no_jobs=True)
    return (CalendarEntry(window, lambda now: None if 0 < span.end <= now else span),)


def nodes(names, **traits):
    """Makes one-core sleepers that boot in 30 s, beside a collector that has long been up."""
    pool = FaultyPool(negotiator_interval=10)
    pool.collector.started -= 86400
    pool.add(names, **{"boot": 30} | traits)
    return pool


def start(pool, **settings):
    """The negotiator has already seen the jobs that are idle, so a whole wave can go at once."""
    pool.negotiate()
    sim = ControlledDaemon(pool, policy(pool, **settings))
    sim.run(0)
    return sim


def step_clock(sim, seconds):
    """Sets the time of day forward or back, while no time passes."""
    sim.clock.start += seconds


def reasons(sim, kind, machine=None):
    return [event.reason for event in sim.seen(kind, machine)]


def until(sim, kind, count=1, within=3600):
    """Runs until so many such events have happened in all, and returns the last of them."""
    sim.run_until(lambda: len(sim.seen(kind)) >= count, within)
    return sim.seen(kind)[count - 1]


def starts(sim):
    """Returns when each wake began, in seconds since the story did."""
    return [event.at - sim.clock.start for event in sim.seen(EventKind.STARTED)]


def requests(pool, order=PowerOp.ON):
    return [sent for sent in pool.requests if sent.op is order]


def boots(pool):
    return sum(not boot.at_start for node in pool.nodes.values() for boot in node.boots)


def only(*names):
    """Returns the Requirements of a job that can run nowhere else."""
    return " || ".join(f'TARGET.Machine == "{name}"' for name in names)
