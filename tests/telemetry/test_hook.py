import asyncio
import json
import socket

import pytest
from structlog.testing import capture_logs

from roosterd.core.enums.events import EventKind
from roosterd.core.enums.machines import State
from roosterd.core.model.event import Event
from roosterd.errors import ConfigError
from roosterd.telemetry.hook import MAX_RUNNING, MAX_WAITING
from tests.devices import children, silent_port
from tests.telemetry.watching import Watched, event, until

pytestmark = pytest.mark.slow


def script(text, folder):
    return ["sh", "-c", f'cd "$0"; {text}', str(folder)]


async def test_the_hook_hears_of_failures_and_of_nothing_else(daemon, tmp_path):
    keep = "cat > $ROOSTER_EVENT.json; env | grep ^ROOSTER_ | sort > $ROOSTER_EVENT.env"
    await daemon.configure(hook=script(keep, tmp_path))
    odd = '$(touch x) "é"\n\x1b[2J'
    daemon.publish(
        [
            event(kind=EventKind.UP),
            event(kind=EventKind.QUARANTINED, state=State.QUARANTINED, message=odd),
            Event(5.0, EventKind.BREAKER_OPENED),
        ]
    )
    await daemon.wait_for_metric("events_delivered_total", "hook", at_least=2)
    assert {path.stem for path in tmp_path.iterdir()} == {"quarantined", "breaker_opened"}
    assert json.loads((tmp_path / "quarantined.json").read_text()) == {
        "at": 1000.5,
        "kind": "quarantined",
        "machine": "n1",
        "reason": "still_off",
        "wake_id": 7,
        "state": "quarantined",
        "detail": {"message": odd},
    }
    assert (tmp_path / "quarantined.env").read_text().split() == [
        "ROOSTER_EVENT=quarantined",
        "ROOSTER_MACHINE=n1",
        "ROOSTER_REASON=still_off",
        "ROOSTER_STATE=quarantined",
        "ROOSTER_WAKE_ID=7",
    ]


@pytest.mark.parametrize(
    ("hook", "seconds", "told"),
    [
        (["sh", "-c", "echo t0ken; exit 3"], 60, "sh exited with status 3"),
        (["sleep", "3600"], 0.1, "sleep was killed at events.hook_timeout"),
        (["/no/such", "t0ken"], 60, "cannot run /no/such: No such file or directory"),
    ],
)
async def test_a_failing_hook_is_counted_and_logged_once(daemon, hook, seconds, told):
    await daemon.configure(hook=hook, hook_timeout=seconds)
    with capture_logs() as lines:
        daemon.publish([event()] * 3)
        found = await daemon.wait_for_metric("event_errors_total", "hook", at_least=3)
    assert found["event_sink_failing", "hook"] == 1
    assert [line["message"] for line in lines] == [told]


async def test_a_flood_runs_few_hooks_and_closing_ends_them(daemon, tmp_path):
    before = children()
    await daemon.configure(hook=script("touch $$; exec sleep 3600", tmp_path), hook_timeout=3600)
    daemon.publish([event()] * 10_000)
    await until(lambda: len(list(tmp_path.iterdir())) >= MAX_RUNNING)
    daemon.publish([event()])
    assert (await daemon.scrape())["events_dropped_total", "hook"] == 10_000 - MAX_WAITING
    await asyncio.wait_for(daemon.telemetry.aclose(), 30)
    assert len(list(tmp_path.iterdir())) == MAX_RUNNING
    await until(lambda: children() <= before)


async def test_a_refused_reload_keeps_the_old_hook(daemon, tmp_path):
    await daemon.configure(hook=script("touch old", tmp_path))
    with silent_port(socket.SOCK_STREAM) as taken, pytest.raises(ConfigError):
        await daemon.configure(f"127.0.0.1:{taken}", hook=script("touch new", tmp_path))
    daemon.publish([event()])
    await daemon.wait_for_metric("events_delivered_total", "hook")
    assert [path.name for path in tmp_path.iterdir()] == ["old"]


async def test_a_dry_run_has_metrics_and_no_hook(tmp_path):
    daemon = Watched(dry_run=True)
    await daemon.configure(hook=script("touch ran", tmp_path))
    daemon.publish([event()])
    assert (await daemon.scrape())["dry_run",] == 1
    await daemon.telemetry.aclose()
    assert not list(tmp_path.iterdir())
