"""Logs in to every BMC and plug, and asks only whether its machine has power."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping

from roosterd.core.actions import PowerResult
from roosterd.core.enums.power import Method, PowerOp
from roosterd.core.enums.wakes import Diagnosis
from roosterd.core.model.machine import Nic
from roosterd.core.policy import MachineRules
from roosterd.doctor.finding import Finding, Level, hosts
from roosterd.power.backend import Target
from roosterd.power.bmc_owners import bmc_methods, for_each
from roosterd.power.broker_settings import MqttSettings
from roosterd.power.dispatcher import PowerDispatcher
from roosterd.power.host import Host
from roosterd.power.redfish import RESET_TYPES
from roosterd.power.registry import backends_in_use
from roosterd.power.wol import WolSettings

Login = tuple[str, Method]  # A login is a machine's name, and the method that reaches its device.
Progress = Callable[[int, int], None]  # It is given the logins done, and their total.

AT_ONCE = 64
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
    """Reports what the machines lack for the methods that their settings name."""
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
    """Asks each BMC and plug whether its machine has power, and returns the results."""
    logins = []
    for name, host in machines.items():
        for method, backend in backends_in_use(host.rules).items():
            if backend.can(host.values(), PowerOp.STATUS):
                logins.append((name, method))
    results: dict[Login, PowerResult] = {}

    async def read(login: Login) -> None:
        progress(len(results), len(logins))
        name, method = login
        results[login] = await read_power(power, machines[name], method, broker)
        progress(len(results), len(logins))

    await for_each(logins, read, AT_ONCE)
    return results


async def read_power(
    power: PowerDispatcher, host: Host, method: Method, broker: MqttSettings
) -> PowerResult:
    """Asks one device whether its machine has power, and a BMC also whose it is."""
    if method in bmc_methods(host):
        return await power.owners.read(method, host)
    target = Target(host.name, host, Nic(host.rules.mac), f'Machine = "{host.name}"\n', broker)
    return await power.perform(PowerOp.STATUS, method, target)


async def check_relays(power: PowerDispatcher, machines: Mapping[str, Host]) -> list[Finding]:
    """Asks the relays of magic packets whether they answer, once for all machines behind them."""
    behind = defaultdict(list)
    for name, host in machines.items():
        if Method.WOL not in host.rules.methods:
            continue
        wol = host.settings(WolSettings)
        if wol.relays:
            behind[wol.relays, wol.relay_port, wol.relay_key].append(name)
    findings = []
    for names in behind.values():
        target = Target(names[0], machines[names[0]])
        result = await power.perform(PowerOp.STATUS, Method.WOL, target)
        message = f"For {hosts(names)}, {result.detail}."
        if result.diagnosis:
            findings.append(Finding("wol_relay", Level.ERROR, message, _START_RELAY))
        else:
            findings.append(Finding("wol_relay", Level.OK, message))
    return findings


def check_reset_types(
    machines: Mapping[str, Host], results: Mapping[Login, PowerResult]
) -> Iterator[Finding]:
    """Finds the BMCs that do not offer an operation which a setting needs."""
    lacking = defaultdict(list)
    for (name, method), result in sorted(results.items()):
        for setting, op in _needed_operations(machines[name].rules, method):
            if op in result.unsupported:
                lacking[setting, " or ".join(RESET_TYPES[op])].append(name)
    for (setting, types), names in lacking.items():
        message = f"The BMC of {hosts(names)} offers no ResetType {types}, which {setting} needs."
        fix = "Update its firmware, or use another method."
        yield Finding("reset_types", Level.ERROR, message, fix)


def _needed_operations(rules: MachineRules, method: Method) -> Iterator[tuple[str, PowerOp]]:
    """Yields each setting that gives this method work, with the operation that it needs."""
    if method in rules.methods:
        yield f'"{method}" in methods', PowerOp.ON
    if str(method) == rules.sleep_method:
        yield "sleep_method", PowerOp.SHUTDOWN
    if method is rules.status_method:  # The method that reads the power also cuts it.
        if rules.power_cycle:
            yield "power_cycle", PowerOp.CUT
        if rules.off_on_quarantine:
            yield "off_on_quarantine", PowerOp.CUT


async def check_owners(
    power: PowerDispatcher, machines: Mapping[str, Host], results: Mapping[Login, PowerResult]
) -> list[Finding]:
    """Finds the machines whose addresses lead to one and the same BMC."""
    power.owners.follow(machines)
    shared = await power.owners.all_shared(results)
    fix = "Correct the wrong address, then run `roosterd reload`. Until then it gets no order."
    listed = list(shared.items())[:_MAX_PROBLEMS]
    findings = [Finding("bmc_shared", Level.ERROR, f"{name}: {why}.", fix) for name, why in listed]
    if rest := list(shared)[_MAX_PROBLEMS:]:
        findings.append(Finding("bmc_shared", Level.ERROR, f"{hosts(rest)}: likewise.", fix))
    return findings


def check_logins(results: Mapping[Login, PowerResult], outsiders: Collection[str]) -> list[Finding]:
    """Reports the logins, with one finding for all machines that fared alike.

    It only warns of `outsiders`, which are not in the pool, since ethers may list printers too.
    """
    groups = defaultdict(list)
    for (name, method), result in sorted(results.items()):
        outside = bool(result.diagnosis) and name in outsiders
        groups[method, result.diagnosis, outside].append(name)
    findings = []
    for (method, diagnosis, outside), names in groups.items():
        subject = f"{method} of {hosts(names)}"
        if outside:
            subject += " (not in the pool)"
        if diagnosis is None:
            findings.append(Finding("devices", Level.OK, f"{subject}: power was read."))
            continue
        what, fix = _FAILURES.get(diagnosis, _OTHER_FAILURE)
        message = f"{subject}: {what} ({names[0]}: {results[names[0], method].detail})."
        findings.append(Finding("devices", Level.WARNING if outside else Level.ERROR, message, fix))
    return findings
