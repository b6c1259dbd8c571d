"""Talks to one startd: reads its slots and its configuration, and gives it orders.

An order is a runtime setting that config/condor/execute-node.conf acts on.
"""

import re
import time
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import partial
from typing import TypeVar

import htcondor2
from htcondor2 import AdType

from roosterd.condor.worker import knobs
from roosterd.core.classads.ad import Ad
from roosterd.core.classads.lists import split_list
from roosterd.files import NODE_DROP_IN

T = TypeVar("T")

CONFIRM_TIMEOUT = 20.0  # A node gets so many seconds to show that it obeys.
_AT_ONCE = 5.0  # A call that fails within so many seconds may have met an old session.
_MOST_SESSIONS = 3
_RECONFIG_AGAIN_AFTER = 5.0
_PERIOD = re.compile(r"(\d{1,9})([smhSMH]?)")
_SECONDS = {"": 1, "s": 1, "m": 60, "h": 3600}

INSTALL = (
    f"install the package roosterd-node on the node, or the manager's {NODE_DROP_IN} as "
    "/etc/condor/config.d/99-roosterd.conf, so that it is read last, and restart its startd"
)
GRANT = "give roosterd a token with READ and ADMINISTRATOR rights on the node"


class NodeError(Exception):
    """A node did not do as asked. The message gives the cause and the remedy."""


def ask(address: str, failure: str, call: Callable[[], T]) -> T:
    """Makes a call of the bindings, and turns their error into a NodeError.

    A startd that has restarted refuses each old security session once, and does so at once.
    One call may use several sessions.
    """
    began = time.monotonic()
    refusals = 0
    while True:
        try:
            with knobs.talking_to_a_node():
                return call()
        except htcondor2.HTCondorException as error:
            refusals += 1
            if refusals > _MOST_SESSIONS or time.monotonic() > began + _AT_ONCE:
                message = f"the startd at {address} {failure} (HTCondor said: {error})"
                raise NodeError(message) from error


def at(address: str) -> htcondor2.Startd:
    """Returns the bindings' client for the startd at this address."""
    return htcondor2.Startd(knobs.location(address))


def read_slots(address: str, names: Collection[str]) -> list[Ad]:
    """Returns the slots as the startd has them now. The collector's copy may be behind."""
    failure = f"did not answer; check that it runs, and {GRANT}"
    query = partial(htcondor2.Collector(address).query, AdType.Startd, projection=list(names))
    if not (ads := ask(address, failure, query)):
        raise NodeError(f"the startd at {address} {failure}")
    return [Ad.of(ad) for ad in ads]


def read_knobs(address: str, names: Sequence[str]) -> dict[str, str]:
    """Returns the value of each knob, and "false" for one that is not set."""

    def read() -> dict[str, str]:
        lookup = knobs.remote(address, "STARTD")
        return {name: lookup(name) or "false" for name in names}

    return ask(address, f"did not show its configuration; {GRANT}", read)


def cron_periods(address: str) -> tuple[float, ...]:
    """Returns the seconds between two runs of each STARTD_CRON job that the site has added."""
    job_list = read_knobs(address, ["STARTD_CRON_JOBLIST"])["STARTD_CRON_JOBLIST"]
    jobs = [job for job in split_list(job_list.upper()) if not job.startswith("ROOSTERD_")]
    periods = []
    for text in read_knobs(address, [f"STARTD_CRON_{job}_PERIOD" for job in jobs]).values():
        if period := _PERIOD.match(text):
            number, unit = period.groups()
            periods.append(int(number) * _SECONDS[unit.lower()])
    return tuple(periods)


def wait_for_slots(
    address: str, names: Collection[str], is_ready: Callable[[Ad], bool], timeout: float
) -> list[Ad]:
    """Returns the slots once every one is ready, or none if the time runs out."""
    deadline = time.monotonic() + timeout
    while True:
        slots = read_slots(address, names)
        if all(map(is_ready, slots)):
            return slots
        if time.monotonic() > deadline:
            return []
        time.sleep(0.2)


def awake_since(slots: Sequence[Ad]) -> str:
    """Returns the value that an order repeats, so that the order lapses at the next resume."""
    return str(int(slots[0].number("roosterdawakesince")))


def give_orders(
    address: str, orders: Mapping[str, str], names: Collection[str], obeys: Callable[[Ad], bool]
) -> list[Ad]:
    """Sets the orders, and returns the attributes `names` of the slots once every slot obeys."""
    failure = f"refused roosterd's order; restart it if the drop-in is new, and {GRANT}"
    ask(address, failure, lambda: htcondor2.RemoteParam(knobs.location(address)).update(orders))
    # A reconfig gets no reply, and does not rerun a cron job that is still running.
    for _ in range(int(CONFIRM_TIMEOUT / _RECONFIG_AGAIN_AFTER)):
        reconfigure(address)
        if slots := wait_for_slots(address, names, obeys, _RECONFIG_AGAIN_AFTER):
            return slots
    raise NodeError(f"the startd at {address} took an order but did not act; see its StartLog")


def stay_awake(address: str, until: int) -> None:
    """Tells the node not to hibernate of its own accord before this time."""
    name = "roosterdawakeuntil"
    orders = {"ROOSTERD_ORDER_AWAKE": str(until)}
    give_orders(address, orders, [name], lambda slot: slot.number(name) == until)


def reconfigure(address: str) -> None:
    """Has the startd reread its configuration, which also makes it update the collector."""
    # The bindings send a command to no slot ad, so the startd is named by a generic one.
    send = partial(
        htcondor2.send_command, knobs.location(address), htcondor2.DaemonCommand.Reconfig
    )
    ask(address, f"refused to reconfigure; {GRANT}", send)
