"""An execute node with its power supply, its wake-on-LAN card and its hibernation plug-in."""

import os
import select
import signal
import socket
import threading
import time

from tests.realpool import config
from tests.realpool.bmc import Bmc
from tests.realpool.host import Host
from tests.realpool.sandbox import send

# The startd enables its slots again ten seconds after the plug-in returns.
SLOW_SHUTDOWN = 12


class Node(Host):
    """`boot`, `dead`, `deaf`, `slow_shutdown`, `cpus`, `memory` and `config` may be changed.

    A dead node takes power but never boots. A deaf one ignores magic packets. Times are
    `time.time()`: `packets` has one for each magic packet, `boots` one for each time that the
    node was switched on, reset or resumed after `add_node`, and `sleeps` one for each plug-in call.
    `power_log` has each time at which its power went on or off, with True for on.
    With `has_shell=False`, nothing on the node can run /bin/sh. With a `warm_up`, START needs
    `Healthy`, from a check that fails for so many seconds after each boot, and while it is sick.
    """

    def __init__(
        self,
        pool,
        name,
        cpus=1,
        memory=1024,
        static=False,
        boot=3.0,
        config="",
        dead=False,
        deaf=False,
        bmc=False,
        slow_shutdown=False,
        mac=None,
        on=True,
        has_shell=True,
        warm_up=None,
    ):
        super().__init__(pool, name, "", config, mac=mac)
        self.has_shell = has_shell
        self.cpus, self.memory, self.static = cpus, memory, static
        self.boot, self.dead, self.deaf, self.slow_shutdown = boot, dead, deaf, slow_shutdown
        self.packets, self.boots, self.sleeps, self.power_log = [], [], [], []
        self.warm_up, self.is_sick, self._started = warm_up, False, 0
        self.state = "off"
        self._sleep_order = ""
        self._next_step = None
        self._lock = threading.RLock()
        self._closed = False
        os.mkfifo(self.dir / "wire")
        (self.dir / "wire").chmod(0o666)
        self._wire = os.open(self.dir / "wire", os.O_RDWR)
        self._card = pool.sandbox.socket(socket.SOCK_DGRAM, self.network)
        self._card.bind(("", 9))
        self._write_programs()
        self._enter("off")
        self.bmc = Bmc(self) if bmc else None
        if on:
            self._run()
        self._firmware = threading.Thread(target=self._serve, daemon=True)
        self._firmware.start()

    def _write_programs(self):
        self.pool.sandbox.write(self.dir / "check", config.CHECK.format(dir=self.dir), 0o755)
        script = config.PLUGIN.format(dir=self.dir)
        if not self.has_shell:
            script = script.replace("#!/bin/sh", "#!/bin/bash")
        self.pool.sandbox.write(self.dir / "plugin", script, 0o755)

    def _config_text(self):
        slots = config.STATIC if self.static else config.PARTITIONABLE
        self.role = config.NODE.format(
            cpus=self.cpus, memory=self.memory, slots=slots, dir=self.dir
        )
        if self.warm_up is not None:
            self.role += config.HEALTH_CHECK.format(dir=self.dir)
        # Last, so that no test can bring back the plug-in that suspends the real machine.
        safety = f"HIBERNATION_PLUGIN = {self.dir}/plugin\nENABLE_KERNEL_TUNING = false\n"
        return f"{super()._config_text()}{self._sleep_order}\n{safety}"

    def slots(self):
        """This node's slot ads in the collector, live or offline."""
        return self.pool.ads(f'Machine == "{self.name}"')

    def is_advertised_in(self, ads):
        """Says whether these ads hold every slot of the startd that runs now."""
        if self.state != "running":
            return False
        starts = [ad["DaemonStartTime"] for ad in ads if ad.get("Machine") == self.name]
        fresh = sum(start >= self._started for start in starts)
        return fresh >= (self.cpus if self.static else 1)

    @property
    def magic_packet(self):
        return b"\xff" * 6 + bytes.fromhex(self.mac.replace(":", "")) * 16

    def set_sick(self, is_sick=True):
        self.is_sick = is_sick
        healthy_from = 2**40 if is_sick else self._started + (self.warm_up or 0)
        draft = self.pool.sandbox.write(self.dir / "healthy-from.new", f"{healthy_from:.0f}\n")
        draft.replace(self.dir / "healthy-from")

    def has_healthy_ad(self):
        """A startd may keep its check's first result to itself, so it is also made to report."""
        if not (is_healthy := any(ad.get("Healthy") for ad in self.slots())):
            self._reconfigure_startd()
            time.sleep(3)
        return is_healthy

    def owner_arrives(self):
        """Type on the keyboard until `owner_leaves`. It shows with `use POLICY : Desktop`."""
        self._date_keyboard(time.time() + 86400)  # HTCondor takes a time to come for this moment.

    def owner_leaves(self):
        """Leave the keyboard as if it had not been touched for an hour."""
        self._date_keyboard(time.time() - 3600)

    def _date_keyboard(self, at):
        (self.dir / "keyboard").touch()
        os.utime(self.dir / "keyboard", (at, at))

    def power_on(self):
        """Press the button: boot or resume after `boot` seconds. No effect while it has power."""
        with self._lock:
            if self.state in ("off", "suspended"):
                self.boots.append(time.time())
                self._enter("booting", then=self._finish_boot, after=self.boot)

    def cut(self):
        """Pull the plug. The node's ads stay in the collector."""
        with self._lock:
            if self.on:
                send(self._master(), signal.SIGKILL)
                self._power.kill()
            self._sleep_order = ""
            self._enter("off")

    def shut_down(self):
        """Shut down cleanly, which withdraws the node's ads, and wait until it is off."""
        master = self._power
        self.begin_shutdown()
        self.pool.wait_until(lambda: master.returncode is not None, what=f"{self.name} is off")
        with self._lock:
            if self.state == "stopping":
                self.cut()

    def reboot(self):
        """Shut down cleanly and switch on again, without waiting for the boot."""
        self.shut_down()
        self.power_on()

    def reset(self):
        with self._lock:
            self.cut()
            self.power_on()

    def order_sleep(self, state):
        """Make HIBERNATE name this state until the node next wakes."""
        with self._lock:
            self._sleep_order = f'HIBERNATE = "{state}"'
            self._reconfigure_startd()

    def _reconfigure_startd(self):
        self._write_config()
        if startd := self.pid("startd"):
            send([startd], signal.SIGHUP)

    def _enter(self, state, then=None, after=0):
        self.state = state
        self._next_step = then and (time.monotonic() + after, then)
        has_power = state not in ("off", "suspended")
        if not self.power_log or self.power_log[-1][1] != has_power:
            self.power_log.append((time.time(), has_power))
        power = self.dir / "power.new"
        power.write_text(f"power:{int(has_power)}\n")
        power.replace(self.dir / "power")

    def _run(self):
        self._started = int(time.time())
        self.set_sick(self.is_sick)
        self.pool.sandbox.write(self.disk / "log/healthy", "unknown\n", 0o666)
        self._start_master()
        self._enter("running")

    def _finish_boot(self):
        if self.dead:
            # Without a BMC nobody can see the power, and the next packet is a fresh try.
            self._enter("hung" if self.bmc else "off")
        elif self.on:
            self._resume()
        else:
            self._run()

    def _resume(self):
        self._sleep_order = ""
        self._reconfigure_startd()
        (self.dir / "falling-asleep").unlink()
        send(self._processes(), signal.SIGCONT)
        self._enter("running")

    def begin_shutdown(self):
        with self._lock:
            if self.state in ("running", "stopping"):
                send(self._master(), signal.SIGQUIT)
                self._enter("stopping")

    def _hibernate(self, state):
        self.sleeps.append(time.time())
        if state == "S3":
            send(self._processes(), signal.SIGSTOP)
            self._enter("suspended")
        elif self.slow_shutdown:
            (self.dir / "falling-asleep").unlink()
            self._enter("stopping", then=self.begin_shutdown, after=SLOW_SHUTDOWN)
            self._sleep_order = 'HIBERNATE = "NONE"'
            self._reconfigure_startd()
        else:
            self.cut()

    def _hear_packet(self, packet):
        if self.magic_packet in packet:
            self.packets.append(time.time())
            if not self.deaf:
                self.power_on()

    def _hear_wire(self, message):
        match message.split():
            case ["hibernate", state]:
                self._hibernate(state)
            case ["report"]:
                time.sleep(0.3)  # The startd has yet to read the check's output.
                self._reconfigure_startd()
            case ["bmc", action]:
                self.bmc.record(action)
                buttons = {"on": self.power_on, "off": self.cut, "reset": self.reset}
                buttons["shutdown"] = self.begin_shutdown
                if action in buttons:
                    buttons[action]()

    def _serve(self):
        while not self._closed:
            ready = select.select([self._card, self._wire], [], [], 0.1)[0]
            with self._lock:
                if self._card in ready:
                    self._hear_packet(self._card.recv(2048))
                if self._wire in ready:
                    for message in os.read(self._wire, 65536).decode().splitlines():
                        self._hear_wire(message)
                if self.state in ("running", "stopping") and not self.on:
                    self.cut()
                if self._next_step and time.monotonic() >= self._next_step[0]:
                    self._next_step[1]()

    def close(self):
        self._closed = True
        os.write(self._wire, b"\n")
        self._firmware.join()
        self._card.close()
        os.close(self._wire)
