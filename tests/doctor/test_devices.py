"""`roosterd doctor` with no pool at all, against a real BMC simulator and a real broker."""

import contextlib
import os
import pty
import socket
import subprocess

import pytest

from roosterd.doctor import devices
from roosterd.settings import load
from tests.devices import PASSWORD, USER, IpmiSim, Mosquitto, TasmotaPlug
from tests.peer_helpers import free_port
from tests.realpool.daemon import PROGRAM

pytestmark = pytest.mark.peer


def doctor(folder, toml):
    """Returns the command's exit status, its output, and what it showed on a terminal."""
    file = folder / "roosterd.toml"
    file.write_text(f'state_dir = "state"\n{toml}')
    ours, theirs = pty.openpty()
    env = {"CONDOR_CONFIG": os.devnull, "TERM": "xterm"}
    command = [PROGRAM, "doctor", "--config", file]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=theirs, env=env) as process:
        os.close(theirs)
        shown = b""
        with contextlib.suppress(OSError), os.fdopen(ours, "rb") as terminal:
            while piece := terminal.read1():
                shown += piece
        output = process.stdout.read().decode()
    return process.returncode, output, shown.decode()


def test_every_device_is_asked_and_none_is_switched(tmp_path):
    (tmp_path / "secret").write_text(PASSWORD)
    (tmp_path / "bmc").mkdir()
    (tmp_path / "broker").mkdir()
    with (
        IpmiSim(tmp_path / "bmc") as bmc,
        Mosquitto(tmp_path / "broker") as broker,
        TasmotaPlug(broker) as plug,
    ):
        toml = f"""
            mqtt = {{ host = "127.0.0.1", port = {broker.port} }}
            wake = {{ bmc_user = "{USER}", bmc_password_file = "secret", device_timeout = 10 }}
            host = [
                {{ name = "good", bmc = "127.0.0.1:{bmc.port}" }},
                {{ name = "dead", bmc = "127.0.0.1:{free_port(socket.SOCK_DGRAM)}" }},
                {{ name = "desk", methods = ["mqtt"], plug = "plug1", plug_preset = "tasmota" }},
            ]
        """
        status, output, shown = doctor(tmp_path, toml)
        assert (bmc.actions, plug.orders) == ([], [])
    assert status == 1, shown
    assert "names no collector" in output
    assert "ok       ipmi of good" in output
    assert "ok       mqtt of desk" in output
    assert "error    ipmi of dead: no answer" in output
    assert "3/3" in shown
    assert PASSWORD not in output + shown
    assert not (tmp_path / "state").exists()


def test_a_lost_secret_is_one_finding_among_the_others(tmp_path):
    toml = 'host = [{ name = "n1", bmc = "127.0.0.1", bmc_user = "a", bmc_password_file = "lost" }]'
    status, output, _ = doctor(tmp_path, toml)
    assert status == 1
    assert "No BMC or plug is tried" in output
    assert "names no collector" in output


def test_a_name_that_fits_two_machines_is_reported_until_it_is_written_in_full(tmp_path):
    def levels(listed):
        (tmp_path / "ethers").write_text(f"02:00:00:00:00:01 {listed}\n")
        (tmp_path / "roosterd.toml").write_text('inventory = ["ethers"]')
        machines = load.load(tmp_path / "roosterd.toml").hosts(["n1.east.test", "n1.west.test"])
        return {finding.level for finding in devices.check_problems(machines)}

    assert levels("n1") == {"warning"}
    assert levels("n1.east.test\n02:00:00:00:00:02 n1.west.test") == {"ok"}
