"""The client's typed calls, against the declarations and against a real daemon."""

import json
import subprocess
import sys

import pytest

from roosterd.control import replies
from roosterd.control.client import ControlClient
from roosterd.control.requests import ControlCommand, RequestFields
from roosterd.control.validation import ValidRequest


def test_the_server_checks_just_the_fields_that_a_client_may_send():
    assert ValidRequest.model_fields.keys() == {
        "release",
        "command",
        *RequestFields.__annotations__,
    }


def test_events_are_read_page_by_page(tmp_path):
    def page(request):
        after_id = json.loads(request)["after_id"]
        return {"events": [{"id": after_id + 1}, {"id": after_id + 2}], "more": after_id < 4}

    assert [each["id"] for each in ControlClient(tmp_path, page).events(None)] == [1, 2, 3, 4, 5, 6]


@pytest.mark.slow
def test_every_command_has_a_call_whose_reply_has_the_declared_fields(daemon):
    sent = set()

    class CheckingClient(ControlClient):
        def call(self, shape, command, **fields):
            reply = super().call(shape, command, **fields)
            assert shape.__required_keys__ <= reply.keys() <= shape.__annotations__.keys()
            sent.add(command)
            return reply

    client = CheckingClient(daemon.state_dir)
    for call in (client.pause, client.resume, client.config, client.reload, client.state):
        call()
    for call in (client.wake, client.sleep, client.status, client.events):
        call(["n1"])
    client.drain(["n2"], "fan", then_off=False, evict_after=None)
    assert (
        client.status(["n2"])["machines"][0]["hold"].keys() == replies.HoldReport.__required_keys__
    )
    assert client.events(["n2"])[0].keys() == replies.EventReport.__required_keys__
    client.check(["n1"])
    client.totals(0, 0)
    client.retire(["n2"], preview=True)
    client.retire(["n3"])
    client.maintain(["n2"], "kernel", None)
    outage = client.window(ControlCommand.OUTAGE, {"start": 4e9, "end": 5e9})["added"]
    assert outage.keys() == replies.WindowReport.__required_keys__
    client.set("wake.watts", "100")
    client.window(ControlCommand.CAP, {"watts": 1000})
    assert client.status(None)["caps"][0].keys() == replies.CapReport.__required_keys__
    client.window(ControlCommand.CANCEL_OUTAGE, {})
    client.window(ControlCommand.CANCEL_CAP, {})
    client.cancel_wake(["n1"])
    client.trust_device(["n1"])
    client.release_hold(["n2"], "fan")
    client.release_user("alice")
    client.release(["n2"], forget=False)
    client.release(["n2"], forget=True)
    client.set("rooster.max_booting", "3")
    client.unset("rooster.max_booting")
    assert sent == set(ControlCommand)


@pytest.mark.slow
def test_a_light_command_loads_no_heavy_library():
    heavy = "{'asyncio', 'classad2', 'pydantic', 'sqlite3'}"
    check = f"import sys, roosterd.cli; print({heavy} & sys.modules.keys())"
    assert subprocess.check_output([sys.executable, "-c", check], text=True) == "set()\n"
