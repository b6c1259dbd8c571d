"""Real device simulators and a real broker, on loopback. Each is a context manager."""

import contextlib
import hashlib
import json
import os
import re
import shutil
import signal
import socket
import ssl
import subprocess
import sys
import threading
import time
from pathlib import Path

import bcrypt
import paho.mqtt.client as paho
from pydantic import SecretStr

from roosterd.core.setting_declaration import build
from roosterd.power.broker_settings import MqttSettings
from roosterd.power.host import Host
from roosterd.power.registry import BACKENDS, METHOD_KEYS
from tests.peer_helpers import SYSTEM_PATH, free_port, need

USER, PASSWORD = "admin", "dev-s3cret"


def wait_until(condition, limit=60):
    deadline = time.monotonic() + limit
    while not condition():
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.02)


def make_certificate(directory, name="server", rsa=False):
    """Makes a self-signed certificate for localhost, and its key."""
    need("openssl")
    cert, key = directory / f"{name}.crt", directory / f"{name}.key"
    kind = "rsa:2048" if rsa else "ec -pkeyopt ec_paramgen_curve:P-256"
    options = f"-x509 -newkey {kind} -nodes -subj /CN=localhost"
    names = ["-addext", "subjectAltName=DNS:localhost"]
    argv = ["openssl", "req", *options.split(), *names, "-out", cert, "-keyout", key]
    subprocess.run(argv, check=True, capture_output=True)
    return cert, key


class Server:
    """A program that can be killed, frozen (it is silent) and started again on its port."""

    socket_type = socket.SOCK_STREAM

    def __init__(self, directory):
        self.dir = Path(directory)
        self.dir.mkdir(parents=True, exist_ok=True)
        self.port = free_port(self.socket_type)
        self.log = self.dir / "log"

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.kill()

    def start(self):
        program = shutil.which(self.argv[0], path=SYSTEM_PATH)
        with self.log.open("a") as log:
            self.process = subprocess.Popen(
                [program, *self.argv[1:]], stdin=subprocess.DEVNULL, stdout=log, stderr=log
            )
        wait_until(self._listens)

    def _listens(self):
        assert self.process.poll() is None, self.log.read_text()
        table, state = ("tcp", "0A") if self.socket_type == socket.SOCK_STREAM else ("udp", "07")
        line = f"0100007F:{self.port:04X} 00000000:0000 {state}"
        return line in Path("/proc/net", table).read_text()

    def freeze(self):
        self.process.send_signal(signal.SIGSTOP)

    def kill(self):
        self.process.kill()
        self.process.wait()

    def restart(self):
        self.kill()
        self.start()


LAN = """name "bmc"
set_working_mc 0x20
startlan 1
  addr 127.0.0.1 {port}
  priv_limit admin
  allowed_auths_admin md5
  guid {guid}
endlan
chassis_control "{dir}/chassis"
user {user_number} true "{user}" "{password}" admin 10 md5
"""
CONTROLLER = """mc_setbmc 0x20
mc_add 0x20 0 no-device-sdrs 0x23 9 8 0x9f 0x1291 0xf02
mc_enable 0x20
"""
CHASSIS = """#!/bin/sh
cd "$(dirname "$0")"
if [ -e stall ]; then touch stalled; while [ -e stall ]; do sleep 0.05; done; exit 1; fi
if [ "$*" = "get power" ]; then echo "power:$(cat power)"; exit; fi
case "$*" in
    "set power 1") echo 1 > power; echo on ;;
    "set power 0") echo 0 > power; echo off ;;
    "set shutdown 1") echo 0 > power; echo shutdown ;;
    *) echo "$*" ;;
esac >> actions
"""


class IpmiSim(Server):
    """OpenIPMI's ipmi_sim. While the file `stall` exists, it hangs after the login."""

    socket_type = socket.SOCK_DGRAM

    def __init__(self, directory, guid="a123456789abcdefa123456789abcdef", user=USER):
        need("ipmi_sim")
        super().__init__(directory)
        lan = LAN.format(
            port=self.port,
            dir=self.dir,
            user=user,
            user_number=2 if user else 1,
            password=PASSWORD,
            guid=guid.replace("-", ""),
        )
        files = {"lan": lan, "emu": CONTROLLER, "chassis": CHASSIS, "power": "0", "actions": ""}
        for name, text in files.items():
            (self.dir / name).write_text(text)
        (self.dir / "chassis").chmod(0o755)
        self.stall, self.stalled = self.dir / "stall", self.dir / "stalled"
        self.argv = ["ipmi_sim", "-c", self.dir / "lan", "-f", self.dir / "emu", "-n"]
        self.argv += ["-s", self.dir]

    def kill(self):
        super().kill()
        self.stall.unlink(missing_ok=True)

    @property
    def actions(self):
        """Returns all that was done to the chassis. A reset would be among it."""
        return (self.dir / "actions").read_text().splitlines()

    def host(self, **changes):
        return bmc_host(f"127.0.0.1:{self.port}", **changes)


def make_host(device_timeout=20, **keys):
    """Returns node1 with these keys. The key of a secret's file is given the secret itself."""
    assert keys.keys() <= METHOD_KEYS.keys()
    settings = tuple(
        build(backend.settings, lambda setting: keys.get(setting.name, setting.default))
        for backend in BACKENDS.values()
    )
    return Host("node1", method_settings=settings, device_timeout=device_timeout)


def bmc_host(address, password=PASSWORD, **changes):
    settings = {"bmc": address, "bmc_user": USER, "bmc_password_file": SecretStr(password)}
    return make_host(**settings | changes)


class Sushy(Server):
    """sushy-emulator with TLS and a password. A power change takes it up to 11 s."""

    def __init__(self, directory, **systems):
        """`systems` maps each Id to its first PowerState."""
        super().__init__(directory)
        self.cert, key = make_certificate(self.dir)
        self.fingerprint = hashlib.sha256(
            ssl.PEM_cert_to_DER_cert(self.cert.read_text())
        ).hexdigest()
        digest = bcrypt.hashpw(PASSWORD.encode(), bcrypt.gensalt(4)).decode()
        (self.dir / "users").write_text(f"{USER}:{digest}\n")
        settings = {
            "AUTH_FILE": str(self.dir / "users"),
            "STATE_DIR": str(self.dir / "state"),
            "SSL_CERT": str(self.cert),
            "SSL_KEY": str(key),
            "FAKE_SYSTEMS": [
                {"uuid": name, "name": name, "power_state": state, "nics": []}
                for name, state in (systems or {"one": "Off"}).items()
            ],
        }
        lines = [f"SUSHY_EMULATOR_{name} = {value!r}" for name, value in settings.items()]
        lines.append("import logging; logging.basicConfig(level=logging.INFO)")
        (self.dir / "conf").write_text("\n".join(lines))
        self.argv = [sys.executable, "-m", "sushy_tools.emulator.main", "--fake", "-i", "127.0.0.1"]
        self.argv += ["-p", str(self.port), "--config", self.dir / "conf"]

    @property
    def actions(self):
        """Returns every ResetType that the emulator was sent."""
        return re.findall(r'power state set to "(\w+)"', self.log.read_text())

    def host(self, **changes):
        return bmc_host(f"localhost:{self.port}", **{"redfish_ca_file": self.cert} | changes)


class Mosquitto(Server):
    def __init__(self, directory, *, tls=False, passwords=False):
        need("mosquitto", "mosquitto_passwd")
        super().__init__(directory)
        self.cert, self.passwords = None, passwords
        lines = [f"listener {self.port} 127.0.0.1", f"allow_anonymous {str(not passwords).lower()}"]
        if os.geteuid() == 0:
            lines.append("user root")  # Otherwise mosquitto cannot read a private directory.
        if tls:
            self.cert, key = make_certificate(self.dir)
            lines += [f"certfile {self.cert}", f"keyfile {key}"]
        if passwords:
            users = self.dir / "users"
            subprocess.run(["mosquitto_passwd", "-b", "-c", users, USER, PASSWORD], check=True)
            lines.append(f"password_file {users}")
        (self.dir / "conf").write_text("\n".join(lines) + "\n")
        self.argv = ["mosquitto", "-c", self.dir / "conf"]

    def settings(self, **changes):
        values = {"host": "localhost", "port": self.port}
        values |= {"tls": bool(self.cert), "ca_file": self.cert}
        if self.passwords:
            values |= {"user": USER, "password": SecretStr(PASSWORD)}
        return MqttSettings(**values | changes)

    def subscribe(self, topics, hear, certificate=()):
        """Returns a client that calls `hear` with each message, once it has subscribed."""
        subscribed, client = threading.Event(), paho.Client(paho.CallbackAPIVersion.VERSION2)
        if self.passwords:
            client.username_pw_set(USER, PASSWORD)
        if self.cert:
            client.tls_set(self.cert, *certificate)
        client.on_connect = lambda *_: client.subscribe([(topic, 0) for topic in topics])
        client.on_subscribe = lambda *_: subscribed.set()
        client.on_message = lambda _client, _data, message: hear(message)
        client.connect("localhost", self.port)
        client.loop_start()
        assert subscribed.wait(60)
        return client


class Plug:
    """A plug on a Mosquitto. `orders` holds what switched it; a `mute` one does not report."""

    def __init__(self, broker, name="plug1"):
        self.broker, self.name = broker, name
        self.state, self.orders, self.mute, self.stuck = "OFF", [], False, False

    def __enter__(self):
        topics = {self.keys["plug_command_topic"], self.keys["plug_query_topic"]}
        self.client = self.broker.subscribe(topics, self._obey)
        return self

    def __exit__(self, *_):
        self.client.disconnect()
        self.client.loop_stop()

    def _obey(self, message):
        if order := self.order_in(message):
            self.orders.append(order)
            self.state = self.state if self.stuck else order
        if not self.mute:
            self.report()

    def report(self):
        return self.client.publish(self.keys["plug_state_topic"], self.payload(), 1, retain=True)

    def host(self, **changes):
        states = {"plug": self.name, "plug_state_on": "ON", "plug_state_off": "OFF"}
        return make_host(**states | self.keys | changes)


class TasmotaPlug(Plug):
    @property
    def keys(self):
        return {
            "plug_command_topic": f"cmnd/{self.name}/POWER",
            "plug_query_topic": f"cmnd/{self.name}/POWER",
            "plug_state_topic": f"stat/{self.name}/POWER",
            "plug_on": "ON",
            "plug_off": "OFF",
        }

    def order_in(self, message):
        return message.payload.decode()

    def payload(self):
        return self.state


class ZigbeePlug(Plug):
    @property
    def keys(self):
        return {
            "plug_command_topic": f"zigbee2mqtt/{self.name}/set",
            "plug_query_topic": f"zigbee2mqtt/{self.name}/get",
            "plug_query_payload": '{"state": ""}',
            "plug_state_topic": f"zigbee2mqtt/{self.name}",
            "plug_state_key": "state",
            "plug_on": '{"state": "ON"}',
            "plug_off": '{"state": "OFF"}',
        }

    def order_in(self, message):
        return message.topic.endswith("/set") and json.loads(message.payload)["state"]

    def payload(self):
        return json.dumps({"linkquality": 90, "state": self.state})


@contextlib.contextmanager
def silent_port(socket_type=socket.SOCK_DGRAM):
    """Yields a loopback port that takes everything and answers nothing."""
    with socket.socket(socket.AF_INET, socket_type) as sock:
        sock.bind(("127.0.0.1", 0))
        if socket_type == socket.SOCK_STREAM:
            sock.listen()
        yield sock.getsockname()[1]


def descriptors():
    return len(list(Path("/proc/self/fd").iterdir()))


def children():
    """Returns the ids of this process's children, zombies included."""
    found = set()
    for stat in Path("/proc").glob("[0-9]*/stat"):
        with contextlib.suppress(OSError):
            if int(stat.read_text().rpartition(")")[2].split()[1]) == os.getpid():
                found.add(int(stat.parent.name))
    return found
