"""The client's typed requests, against the table of handlers and against a real daemon."""

import json
import subprocess
import sys

import msgspec
import pytest

from roosterd.control import requests
from roosterd.control.client import ControlClient, exchange
from roosterd.control.handlers import HANDLERS
from roosterd.control.replies.events import EventReport, EventsReply
from roosterd.control.requests import REQUEST_TYPES, EventsRequest
from roosterd.core.enums.events import EventKind
from roosterd.core.enums.machines import State

EVERY_REQUEST = [
    requests.PauseRequest(),
    requests.ResumeRequest(),
    requests.ConfigCheckRequest(),
    requests.ReloadRequest(),
    requests.StateRequest(),
    requests.SleepRequest(["n1"]),
    requests.WakeRequest(["n1"]),
    requests.KeepOnRequest(["n1"], 60),
    requests.PowerOnRequest(["n1"]),
    requests.PowerOffRequest(["n1"]),
    requests.HoldRequest(["n2"], "fan"),
    requests.CheckRequest(["n1"]),
    requests.RetireRequest(["n3"]),
    requests.SkippedRequest(["n2"], "kernel"),
    requests.MaintainRequest(["n2"], "kernel", None),
    requests.OutageRequest(start=4e9, end=5e9),
    requests.SetRequest("wake.watts", "100"),
    requests.CapRequest(watts=1000),
    requests.ConfigRequest(),
    requests.StatusRequest(),
    requests.EventsRequest(),
    requests.TotalsRequest(),
    requests.CancelOutageRequest(),
    requests.CancelCapRequest(),
    requests.CancelWakeRequest(["n1"]),
    requests.TrustDeviceRequest(["n1"]),
    requests.ReleaseHoldRequest(["n2"], "fan"),
    requests.ReleaseUserRequest("alice"),
    requests.ReleaseRequest(["n2"]),
    requests.ForgetRequest(["n2"]),
    requests.UnsetRequest("wake.watts"),
]


def test_every_request_has_a_handler_and_a_sample():
    kinds = set(REQUEST_TYPES.values())
    of_the_daemon = {kind for kind in kinds if issubclass(kind, requests.SettingsChange)}
    assert HANDLERS.keys() == kinds - of_the_daemon - {
        requests.StateRequest,
        requests.ConfigCheckRequest,
    }
    assert {type(request) for request in EVERY_REQUEST} == kinds


def test_events_are_read_page_by_page(tmp_path):
    def page(line):
        after_id = json.loads(line)["after_id"]
        numbers = (after_id + 1, after_id + 2)
        events = [EventReport(n, 0.0, EventKind.PAUSED, "", "", None, None, {}) for n in numbers]
        return EventsReply(events, more=after_id < 4, left_out=0)

    history = ControlClient(tmp_path, page).history(EventsRequest())
    assert [event.id for event in history.events] == [1, 2, 3, 4, 5, 6]


@pytest.mark.slow
def test_every_reply_is_read_into_its_dataclass_and_loses_nothing(daemon):
    for request in EVERY_REQUEST:
        sent = exchange(daemon.state_dir, requests.encode(request))
        reply = msgspec.convert(sent, request.reply_type)
        assert json.loads(json.dumps(msgspec.to_builtins(reply))) == sent, request.command


@pytest.mark.slow
def test_codes_arrive_as_members_of_their_enums(daemon):
    client = ControlClient(daemon.state_dir)
    client.ask(requests.HoldRequest(["n2"], "fan"))
    [machine] = client.ask(requests.StatusRequest(["n2"])).machines
    assert (machine.state is State.MISSING, machine.hold.reason) == (True, "fan")


@pytest.mark.slow
def test_a_light_command_loads_no_heavy_library():
    heavy = "{'asyncio', 'classad2', 'pydantic', 'sqlite3'}"
    check = f"import sys, roosterd.cli; print({heavy} & sys.modules.keys())"
    assert subprocess.check_output([sys.executable, "-c", check], text=True) == "set()\n"
