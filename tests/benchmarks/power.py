"""Do dead BMCs delay a live one, and does a long run leak? python -m tests.benchmarks.power"""

import argparse
import asyncio
import contextlib
import os
import socket
import sys
import tempfile
import time
from collections import Counter

from roosterd.core.enums.power import Method, PowerOp, PowerState
from roosterd.core.model.machine import Nic
from roosterd.power.backend import Target
from roosterd.power.dispatcher import PowerDispatcher
from tests import devices


async def watch(stalls):
    while True:
        began = time.monotonic()
        await asyncio.sleep(0.005)
        stalls.append(time.monotonic() - began - 0.005)


async def among_the_dead(method, live):
    """The live BMC is asked last, behind 200 that never answer."""
    socket_type = socket.SOCK_DGRAM if method is Method.IPMI else socket.SOCK_STREAM
    dispatcher, stalls = PowerDispatcher(), []
    with contextlib.ExitStack() as stack:
        ports = [stack.enter_context(devices.silent_port(socket_type)) for _ in range(200)]
        hosts = [live.host(bmc=f"localhost:{port}", device_timeout=4) for port in ports]
        watcher, began = asyncio.create_task(watch(stalls)), time.monotonic()
        calls = [
            asyncio.create_task(dispatcher.perform(PowerOp.ON, method, Target(host.name, host)))
            for host in [*hosts, live.host()]
        ]
        result, took = await calls.pop(), time.monotonic() - began
        dead = Counter(str(each.diagnosis) for each in await asyncio.gather(*calls))
        watcher.cancel()
    print(
        f"{method}: live BMC in {took:.2f} s, worst stall {max(stalls) * 1000:.0f} ms,", dict(dead)
    )
    return not result.diagnosis and len(live.actions) == 1 and took < 3 and max(stalls) < 0.1


async def long_run(count, ipmi, sushy, plug, udp, tcp):
    def target(host, **rest):
        return Target("node1", host, Nic("02:00:00:aa:bb:cc"), **rest)

    quick = {"device_timeout": 0.1}
    cases = [
        (Method.WOL, target(devices.make_host(wol_broadcast="127.0.0.1", wol_port=udp))),
        (Method.COMMAND, target(devices.make_host(command=("true",)))),
        (Method.COMMAND, target(devices.make_host(command=("sh", "-c", "sleep 9 & yes"), **quick))),
        (Method.IPMI, target(ipmi.host())),
        (Method.IPMI, target(ipmi.host(bmc=f"127.0.0.1:{udp}", **quick))),
        (Method.REDFISH, target(sushy.host())),
        (Method.REDFISH, target(sushy.host(password="wr0ng"))),
        (Method.REDFISH, target(sushy.host(bmc=f"127.0.0.1:{tcp}", **quick))),
        (Method.MQTT, target(plug.host(), broker=plug.broker.settings())),
        (Method.MQTT, target(plug.host(**quick), broker=plug.broker.settings(port=tcp))),
    ]
    dispatcher, seen = PowerDispatcher(), Counter()
    await asyncio.sleep(5)  # The handshakes with the dead BMCs above end by themselves.
    before = len(devices.children()), devices.descriptors()
    for _ in range(count // len(cases)):
        results = await asyncio.gather(*(dispatcher.perform(PowerOp.ON, *case) for case in cases))
        seen.update(str(result.diagnosis or "ok") for result in results)
    await asyncio.sleep(2)  # Connection attempts that were given up on end by themselves.
    after = len(devices.children()), devices.descriptors()
    print(f"{seen.total()} operations {dict(seen)}: (processes, descriptors) {before} -> {after}")
    return before == after and plug.state.lower() == PowerState.ON


async def main(count):
    with contextlib.ExitStack() as stack:
        enter = stack.enter_context
        home = enter(tempfile.TemporaryDirectory())
        ipmi, sushy = enter(devices.IpmiSim(f"{home}/ipmi")), enter(devices.Sushy(f"{home}/sushy"))
        plug = enter(devices.TasmotaPlug(enter(devices.Mosquitto(f"{home}/mqtt"))))
        udp, tcp = enter(devices.silent_port()), enter(devices.silent_port(socket.SOCK_STREAM))
        met = [
            await among_the_dead(Method.IPMI, ipmi),
            await among_the_dead(Method.REDFISH, sushy),
            await long_run(count, ipmi, sushy, plug, udp, tcp),
        ]
    print(f"load average {os.getloadavg()[0]:.1f} on {os.cpu_count()} cores; targets met: {met}")
    return all(met)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--operations", type=int, default=1000)
    sys.exit(not asyncio.run(main(parser.parse_args().operations)))
