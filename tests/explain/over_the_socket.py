"""A simulation's state and events, as they come through the control socket."""

import json

from roosterd.control import reports


def events(sim, machine=None):
    return json.loads(json.dumps(reports.events(sim.engine, machine and [machine])["events"]))


def status(sim):
    return json.loads(json.dumps(reports.status(sim.engine)))
