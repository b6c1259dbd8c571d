"""An ipmi_sim whose chassis is wired to a node's power."""

import time

LAN = """
name "bmc"
set_working_mc 0x20
  startlan 1
    addr {address} 623
    priv_limit admin
    allowed_auths_callback md5
    allowed_auths_user md5
    allowed_auths_operator md5
    allowed_auths_admin md5
    guid a123456789abcdefa123456789abcdef
  endlan
  chassis_control "{chassis}"
  user 2 true "{user}" "{password}" admin 10 md5
"""

CONTROLLER = """
mc_setbmc 0x20
mc_add 0x20 0 no-device-sdrs 0x23 9 8 0x9f 0x1291 0xf02
mc_enable 0x20
"""

# The pause lets the node act, so that the next question about its power sees the change.
CHASSIS = """#!/bin/sh
case "$*" in
    "get power") cat {dir}/power; echo bmc get > {dir}/wire; exit ;;
    "set power 1") action=on ;;
    "set power 0") action=off ;;
    "set reset 1") action=reset ;;
    "set shutdown 1") action=shutdown ;;
    *) exit 1 ;;
esac
echo bmc $action > {dir}/wire
sleep 0.1
"""


class Bmc:
    """Answers on port 623 as n1-ipmi and n1-ipmi.pool.test, from the manager's network only.

    `calls` holds (time, action) for each of "get", "on", "off", "shutdown" and "reset".
    """

    user = "admin"
    password = "bmc-s3cret"

    def __init__(self, node):
        self.node = node
        self.name = f"{node.short_name}-ipmi"
        self.address = f"127.77.0.{node.address.split('.')[3]}"
        self.calls = []
        sandbox = node.pool.sandbox
        sandbox.resolve(node.name.replace(node.short_name, self.name, 1), self.address)
        self.password_file = sandbox.write(node.dir / "bmc.secret", self.password, 0o600)
        chassis = sandbox.write(node.dir / "chassis", CHASSIS.format(dir=node.dir), 0o755)
        lan = LAN.format(
            address=self.address, chassis=chassis, user=self.user, password=self.password
        )
        sandbox.write(node.dir / "lan.conf", lan)
        sandbox.write(node.dir / "sim.emu", CONTROLLER)
        self.start()

    @property
    def actions(self):
        """Returns what was done to the power, in order, leaving out the questions."""
        return [action for _, action in self.calls if action != "get"]

    def record(self, action):
        self.calls.append((time.time(), action))

    def start(self):
        pool, home = self.node.pool, self.node.dir
        self._program = pool.sandbox.spawn(
            ["ipmi_sim", "-c", home / "lan.conf", "-f", home / "sim.emu", "-s", home, "-n"],
            self.node.disk / "log/ipmi_sim",
        )
        listeners = ["ss", "-Hlun", "src", f"{self.address}:623"]
        pool.wait_until(lambda: pool.sandbox.run(listeners).stdout, what=f"{self.name} listens")

    def kill(self):
        self._program.kill()
