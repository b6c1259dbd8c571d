"""The four machines of every history: their settings, and what can be wrong with them."""

from dataclasses import replace
from functools import cache

from roosterd.core.enums.machines import OnFailure
from roosterd.core.enums.power import Method, SleepMethod
from roosterd.core.model.service import Hold
from roosterd.core.policy import MachineRules, Policy
from roosterd.simulation.clock import EPOCH
from tests.core.lifecycle.simulated import declared

# The timers are short, so that a few dozen ticks hold quarantines, trials and power-downs.
PLAIN = MachineRules(
    timeout=70, repeat=10, max_failures=2, backoff=20, trial_after=300, sleep_after=40.0, watts=100
)
RACK = replace(
    PLAIN,
    group="rack",
    methods=(Method.WOL, Method.IPMI),
    status_method=Method.IPMI,
    sleep_method=SleepMethod.IPMI,
    power_cycle=True,
    off_on_quarantine=True,
)
MAINTENANCE = Hold("new disks", "admin", EPOCH + 100, EPOCH + 300, file="roosterd.toml")
RULES = {
    "n1": replace(RACK, max_failures=1),
    "n2": replace(RACK, methods=(Method.IPMI,), on_failure=OnFailure.ABSENT, check_after=400),
    "n3": replace(PLAIN, sleep_method=SleepMethod.HIBERNATE, max_failures=1),
    "n4": PLAIN,
}
# Each row has the window, its starts and the boots at once, and then the rack's two limits.
LIMITS = (
    (60, 1, 0, 0, 0),
    (60, 2, 2, 0, 1),
    (200, 2, 0, 1, 0),
    (30, 0, 1, 0, 0),
    (60, 0, 0, 0, 0),
)
HEALTHY = dict.fromkeys(("dead", "hung", "deaf", "stubborn", "refuses_claims"), False)
HEALTHY |= {"bmc": "ok", "link": "ok", "boot": 15, "warm_up": 0, "shutdown": 15, "stop_lag": 0}
AILMENTS = (
    *[{}] * 5,
    *[{"hung": True}] * 2,
    {"dead": True},
    {"deaf": True},
    {"stubborn": True},
    {"refuses_claims": True},
    {"warm_up": 30},
    {"boot": 85},
    {"shutdown": 90},
    {"bmc": "unreachable"},
    {"bmc": "refusing"},
    {"bmc": "says_on"},
    {"bmc": "says_off"},
    {"bmc": "loses_replies", "stop_lag": 35},
    {"link": "loses_requests"},
    {"link": "loses_replies"},
    {"link": "loses_everything"},
)
# Each row has the seconds that a query, a device, a startd, the collector and an update take.
DELAYS = ((0, 1, 2, 0.2, 1), (1, 4, 8, 2, 5), (0, 0, 0, 0, 0))

NAMES = tuple(RULES)
SELECTIONS = (("n1",), ("n1", "n3"), ("n2", "n3"), NAMES[:3])


@cache
def policy(interval, rate, booting, rack_rate, rack_booting, with_hold=True):
    racked = {"max_unhibernate": rack_rate, "max_booting": rack_booting}
    rules = {n: replace(r, **racked) if r.group == "rack" else r for n, r in RULES.items()}
    return Policy(
        calendar=declared(MAINTENANCE, "n4") if with_hold else (),
        tick=10,
        negotiation_interval=30,
        interval=interval,
        max_unhibernate=rate,
        max_booting=booting,
        breaker_failures=3,
        breaker_probe=40,
        unused_after=60,
        futile_retry=60,
        settle=40,
        min_awake=30,
        sleep_timeout=50,
        rules=rules,
    )
