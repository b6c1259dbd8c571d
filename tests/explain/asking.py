"""A simulation's state and events, as they come through the control socket."""

import json
from dataclasses import asdict

from roosterd.control import replies


def events(sim, machine=None):
    rows = sim.engine.store.events(machine and [machine], 0, 0, 10**6)
    return json.loads(json.dumps([{"id": number, **asdict(event)} for number, event in rows]))


def status(sim):
    return json.loads(json.dumps(replies.status(sim.engine)))
