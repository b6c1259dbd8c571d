import asyncio
import shutil
import signal
import sys

import pytest
from pydantic import SecretStr
from structlog.testing import capture_logs

from roosterd.core.enums.events import EventKind
from roosterd.core.enums.machines import State
from tests.devices import Mosquitto, descriptors, make_certificate
from tests.telemetry.watching import PROJECT, Subscriber, Watched, event, retained_by, until

pytestmark = pytest.mark.peer
STATUS = "roosterd/status"


@pytest.fixture
def broker(tmp_path):
    with Mosquitto(tmp_path / "broker") as mosquitto:
        yield mosquitto


@pytest.fixture
def subscriber(broker):
    with Subscriber(broker) as subscribed:
        yield subscribed


def state_of(machine):
    return f"roosterd/machines/{machine}/state"


async def test_events_pass_and_states_stay(daemon, broker, subscriber):
    daemon.set_readings(states={"n1": State.WAKING, "n2": State.UP, "n3": State.ASLEEP})
    await daemon.configure(broker=broker.settings())
    await until(lambda: subscriber.on(state_of("n3")))
    daemon.publish([event("n1", method="wol"), event("n3", EventKind.FORGOTTEN), event("a/#")])
    await daemon.telemetry.aclose()
    await until(lambda: subscriber.on(STATUS) == ["online", "offline"])
    assert [(e["machine"], e["detail"]) for e in subscriber.events()] == [
        ("n1", {"method": "wol"}),
        ("a/#", {}),
    ]
    assert await retained_by(broker) == {
        STATUS: "offline",
        state_of("n1"): "backoff",
        state_of("n2"): "up",
        state_of("a%2F%23"): "backoff",
    }


async def test_a_burst_larger_than_the_buffer_reaches_a_healthy_broker(daemon, broker, subscriber):
    await daemon.configure(broker=broker.settings(), buffer=10)
    await until(lambda: subscriber.on(STATUS))
    daemon.publish([event(number=number) for number in range(3000)])
    await until(lambda: len(subscriber.on("roosterd/events/failed")) >= 3000)
    assert [each["detail"]["number"] for each in subscriber.events()] == list(range(3000))


async def test_while_the_broker_is_down_the_newest_events_and_every_state_wait(daemon, broker):
    broker.kill()
    await daemon.configure(broker=broker.settings(), buffer=3)
    daemon.publish([event(f"n{number}") for number in range(10)])
    found = await daemon.wait_for_metric("event_sink_failing", "mqtt")
    assert found["events_dropped_total", "mqtt"] == 7
    listening = asyncio.Event()
    daemon.before_reading = listening.wait
    broker.start()
    with Subscriber(broker) as subscriber:
        listening.set()
        await until(lambda: len(subscriber.events()) == 3 and subscriber.on(state_of("n9")))
    assert [each["machine"] for each in subscriber.events()] == ["n7", "n8", "n9"]
    assert subscriber.on(state_of("n0")) == ["backoff"]


async def test_a_restarted_broker_is_told_every_state_again(daemon, broker):
    daemon.set_readings(states={"n1": State.ASLEEP})
    await daemon.configure(broker=broker.settings())
    for _ in range(2):
        with Subscriber(broker) as subscriber:
            await until(
                lambda: subscriber.on(state_of("n1")) == ["asleep"] and subscriber.on(STATUS)
            )
        broker.restart()


async def test_events_that_the_broker_never_confirmed_are_sent_again(daemon, broker):
    await daemon.configure(broker=broker.settings())
    daemon.publish([event()])
    await daemon.wait_for_metric("events_delivered_total", "mqtt")
    broker.freeze()
    daemon.publish([event()] * 5)
    await daemon.get("/healthz")
    broker.restart()
    found = await daemon.wait_for_metric("events_delivered_total", "mqtt", at_least=6)
    assert found["events_dropped_total", "mqtt"] == 0


@pytest.mark.parametrize("logged_in", [False, True])
async def test_a_silent_broker_holds_up_nothing(daemon, broker, subscriber, logged_in):
    before = descriptors()
    if logged_in:
        await daemon.configure(broker=broker.settings())
        await until(lambda: subscriber.on(STATUS))
    broker.freeze()
    async with asyncio.timeout(8):  # A call to the broker would wait for 10 s.
        await daemon.configure(broker=broker.settings())
        daemon.publish([event()] * 10_000)
        assert (await daemon.get("/metrics"))[0] == 200
        await daemon.configure(broker=broker.settings(), topic="other")
        await daemon.telemetry.aclose()
    await until(lambda: descriptors() < before)
    broker.process.send_signal(signal.SIGCONT)


async def test_only_a_changed_route_reconnects(daemon, broker, subscriber):
    await daemon.configure(broker=broker.settings())
    await until(lambda: subscriber.on(STATUS))
    await daemon.configure(broker=broker.settings(), buffer=5)
    daemon.publish([event()])
    await until(subscriber.events)
    await daemon.configure(broker=broker.settings(), topic="farm/b/")
    await until(lambda: subscriber.on("farm/b/status") == ["online"])
    assert subscriber.on(STATUS) == ["online", "offline"]


async def test_a_wrong_password_is_told_and_a_reload_mends_it(daemon, tmp_path):
    with Mosquitto(tmp_path, tls=True, passwords=True) as broker, Subscriber(broker) as subscriber:
        with capture_logs() as lines:
            await daemon.configure(broker=broker.settings(password=SecretStr("wr0ng")))
            daemon.publish([event()])
            await until(lambda: lines)
        assert "Not authorized" in lines[0]["message"] and "wr0ng" not in str(lines)
        await daemon.configure(broker=broker.settings())
        await until(subscriber.events)


async def test_a_client_certificate_is_shown_and_a_renewed_one_taken_up(daemon, tmp_path):
    accepted, (cert, key) = make_certificate(tmp_path, "new"), make_certificate(tmp_path, "own")
    broker = Mosquitto(tmp_path, tls=True)
    with (tmp_path / "conf").open("a") as conf:
        conf.write(f"cafile {accepted[0]}\nrequire_certificate true\n")
    with broker, Subscriber(broker, accepted) as subscriber:
        settings = broker.settings(cert_file=cert, key_file=key)
        await daemon.configure(broker=settings)
        await until(lambda: "certificate verify failed" in broker.log.read_text())
        assert not subscriber.heard
        for source, target in zip(accepted, (cert, key), strict=True):
            shutil.copy(source, target)
        await daemon.configure(broker=settings)
        await until(lambda: subscriber.on(STATUS) == ["online"])
        cert.touch()
        await daemon.configure(broker=settings)
        await until(lambda: subscriber.on(STATUS) == ["online", "offline", "online"])


PUBLISHER = """
import asyncio, sys
from tests.telemetry.watching import MqttSettings, Watched
async def main():
    await Watched().configure("", MqttSettings(host="127.0.0.1", port=int(sys.argv[1])))
    await asyncio.sleep(120)
asyncio.run(main())
"""


async def test_the_will_tells_of_a_killed_daemon(broker, subscriber):
    command = [sys.executable, "-c", PUBLISHER, str(broker.port)]
    process = await asyncio.create_subprocess_exec(*command, cwd=PROJECT)
    try:
        await until(lambda: subscriber.on(STATUS))
    finally:
        process.kill()
        await process.wait()
    await until(lambda: subscriber.on(STATUS) == ["online", "offline"])
    assert await retained_by(broker) == {STATUS: "offline"}


async def test_a_dry_run_does_not_speak_for_the_real_daemon(broker):
    daemon = Watched(dry_run=True)
    await daemon.configure(broker=broker.settings())
    daemon.publish([event()])
    await asyncio.sleep(0.5)
    await daemon.telemetry.aclose()
    assert await retained_by(broker) == {}
