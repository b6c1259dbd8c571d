"""Logs in to every BMC and plug, and asks only whether its machine has power."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping

from roosterd.core.actions import PowerResult
from roosterd.core.enums.power import Method, PowerOp
from roosterd.core.enums.wakes import Diagnosis
from roosterd.core.model.machine import Nic
from roosterd.doctor.finding import Finding, Level
from roosterd.doctor.wording import hosts
from roosterd.power.backend import Target
from roosterd.power.bmc_owners import bmc_methods, for_each
from roosterd.power.broker_settings import MqttSettings
from roosterd.power.dispatcher import PowerDispatcher
from roosterd.power.host import Host
from roosterd.power.redfish import RESET_TYPES
from roosterd.power.registry import backends_in_use
from roosterd.power.wol import WolSettings

Login = tuple[str, Method]
Progress = Callable[[int, int], None]  # It is given the logins done, and their total.

_AT_ONCE = 64
_MAX_PROBLEMS = 10
_FAILURES = {
    Diagnosis.BMC_UNREACHABLE: (
        "no answer",
        "Check the address that `roosterd inventory` shows, and the way there from this host.",
    ),
    Diagnosis.CREDENTIALS_REFUSED: (
        "the login was refused",
        "Unless the device gives another cause, correct bmc_user and bmc_password_file; for a "
        "plug, the user and password in [mqtt].",
    ),
}
_START_RELAY = "Start a relay there with the key in wol_relay_key_file, and let this host reach it."
_OTHER_FAILURE = ("it failed", "Correct the setting or the device that the message names.")


def check_problems(machines: Mapping[str, Host]) -> Iterator[Finding]:
    problems = defaultdict(list)
    for name, host in machines.items():
        if host.problem:
            problems[host.problem].append(name)
    groups = list(problems.items())
    if rest := groups[_MAX_PROBLEMS:]:
        others = [name for _, names in rest for name in names]
        groups[_MAX_PROBLEMS:] = [("`roosterd inventory` shows what each lacks", others)]
    fix = "Correct the inventory or the settings, then run `roosterd reload`."
    for problem, names in groups:
        yield Finding("inventory", Level.WARNING, f"{hosts(names)}: {problem}.", fix)
    if machines and not problems:
        yield Finding("inventory", Level.OK, "Every machine has what its settings intend.")


async def log_in(
    power: PowerDispatcher, machines: Mapping[str, Host], broker: MqttSettings, progress: Progress
) -> dict[Login, PowerResult]:
    logins = [
        (name, method)
        for name, host in machines.items()
        for method, backend in backends_in_use(host.rules).items()
        if backend.can(host.values(), PowerOp.STATUS)
    ]
    results: dict[Login, PowerResult] = {}

    async def read(login: Login) -> None:
        progress(len(results), len(logins))
        name, method = login
        host = machines[name]
        if method in bmc_methods(host):
            results[login] = await power.owners.read(method, host)
        else:
            target = Target(name, host, Nic(host.rules.mac), f'Machine = "{name}"\n', broker)
            results[login] = await power.perform(PowerOp.STATUS, method, target)
        progress(len(results), len(logins))

    await for_each(logins, read, _AT_ONCE)
    return results


async def check_relays(power: PowerDispatcher, machines: Mapping[str, Host]) -> list[Finding]:
    behind = defaultdict(list)
    for name, host in machines.items():
        if Method.WOL in host.rules.methods and (wol := host.settings(WolSettings)).relays:
            behind[wol.relays, wol.relay_port, wol.relay_key].append(name)
    findings = []
    for names in behind.values():
        target = Target(names[0], machines[names[0]])
        result = await power.perform(PowerOp.STATUS, Method.WOL, target)
        level, fix = (Level.ERROR, _START_RELAY) if result.diagnosis else (Level.OK, "")
        findings.append(Finding("wol_relay", level, f"For {hosts(names)}, {result.detail}.", fix))
    return findings


def check_reset_types(
    machines: Mapping[str, Host], results: Mapping[Login, PowerResult]
) -> Iterator[Finding]:
    lacking = defaultdict(list)
    for (name, method), result in sorted(results.items()):
        rules = machines[name].rules
        cuts = method is rules.status_method
        needs = {
            f'"{method}" in methods': method in rules.methods and PowerOp.ON,
            "sleep_method": str(method) == rules.sleep_method and PowerOp.SHUTDOWN,
            "power_cycle": cuts and rules.power_cycle and PowerOp.CUT,
            "off_on_quarantine": cuts and rules.off_on_quarantine and PowerOp.CUT,
        }
        for setting, op in needs.items():
            if op and op in result.unsupported:
                lacking[setting, " or ".join(RESET_TYPES[op])].append(name)
    for (setting, types), names in lacking.items():
        message = f"The BMC of {hosts(names)} offers no ResetType {types}, which {setting} needs."
        fix = "Update its firmware, or use another method."
        yield Finding("reset_types", Level.ERROR, message, fix)


async def check_owners(
    power: PowerDispatcher, machines: Mapping[str, Host], results: Mapping[Login, PowerResult]
) -> list[Finding]:
    power.owners.follow(machines)
    shared = await power.owners.all_shared(results)
    fix = "Correct the wrong address, then run `roosterd reload`. Until then it gets no order."
    listed = list(shared.items())[:_MAX_PROBLEMS]
    findings = [Finding("bmc_shared", Level.ERROR, f"{name}: {why}.", fix) for name, why in listed]
    if rest := list(shared)[_MAX_PROBLEMS:]:
        findings.append(Finding("bmc_shared", Level.ERROR, f"{hosts(rest)}: likewise.", fix))
    return findings


def check_logins(results: Mapping[Login, PowerResult], outsiders: Collection[str]) -> list[Finding]:
    """Only warns of `outsiders`, which are not in the pool, since ethers may list printers too."""
    groups = defaultdict(list)
    for (name, method), result in sorted(results.items()):
        outside = bool(result.diagnosis) and name in outsiders
        groups[method, result.diagnosis, outside].append(name)
    findings = []
    for (method, diagnosis, outside), names in groups.items():
        subject = f"{method} of {hosts(names)}" + (" (not in the pool)" if outside else "")
        if diagnosis is None:
            findings.append(Finding("devices", Level.OK, f"{subject}: power was read."))
            continue
        what, fix = _FAILURES.get(diagnosis, _OTHER_FAILURE)
        message = f"{subject}: {what} ({names[0]}: {results[names[0], method].detail})."
        findings.append(Finding("devices", Level.WARNING if outside else Level.ERROR, message, fix))
    return findings
