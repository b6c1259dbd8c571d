"""What each method and opt-in needs, and what is left of a machine's rules without it."""

from collections.abc import Iterator, Mapping
from typing import Any

from roosterd.core.enums import Method, SleepMethod

Keys = Mapping[str, Any]  # the per-machine keys, after [wake], [[group]] and [[host]]

_BMC = ("bmc", "bmc_user", "bmc_password_file")
_PLUG = ("plug_command_topic", "plug_state_topic", "plug_on", "plug_state_on", "plug_state_off")
_TO_WAKE = {
    Method.WOL: (),
    Method.IPMI: _BMC,
    Method.REDFISH: _BMC,
    Method.MQTT: _PLUG,
    Method.COMMAND: ("command",),
}
_TO_REPORT = {
    Method.IPMI: _BMC,
    Method.REDFISH: _BMC,
    Method.MQTT: _PLUG,
    Method.COMMAND: ("status_command",),
}
_TO_CUT = {Method.MQTT: "plug_off", Method.COMMAND: "cut_command"}
_TO_SLEEP = {
    SleepMethod.IPMI: _BMC,
    SleepMethod.REDFISH: _BMC,
    SleepMethod.COMMAND: ("shutdown_command",),
    SleepMethod.HIBERNATE: (),
}
_CUTTING = ("power_cycle", "off_on_quarantine")


def _lacking(keys: Keys, needed: tuple[str, ...]) -> str:
    lacking = [key for key in needed if not keys[key]]
    if needed is _PLUG and len(lacking) == len(_PLUG):
        return "plug and plug_preset (or the plug's topics and payloads)"
    return " and ".join(lacking)


def reporter(keys: Keys) -> Method | None:
    """The first method that can report power; failing that, a BMC that is configured."""
    for method in keys["methods"]:
        if method in _TO_REPORT and not _lacking(keys, _TO_REPORT[method]):
            return Method(method)
    if _lacking(keys, _BMC):
        return None
    redfish = (
        keys["bmc"].startswith("https://")
        or keys["sleep_method"] is SleepMethod.REDFISH
        or any(keys[key] for key in ("redfish_system", "redfish_ca_file", "redfish_fingerprint"))
        or not keys["redfish_verify"]
    )
    return Method.REDFISH if redfish else Method.IPMI


def _can_cut(keys: Keys) -> bool:
    method = reporter(keys)
    return method is not None and bool(keys[_TO_CUT.get(method, "bmc")])


def unmet(keys: Keys) -> Iterator[str]:
    for method in keys["methods"]:
        if lacking := _lacking(keys, _TO_WAKE[method]):
            yield f"the method {method} needs {lacking}; set that, or take it out of methods"
    if keys["sleep_method"] and (lacking := _lacking(keys, _TO_SLEEP[keys["sleep_method"]])):
        yield f"the sleep_method {keys['sleep_method']} needs {lacking}; set that"
    for key in _CUTTING:
        if keys[key] and not _can_cut(keys):
            yield (
                f"{key} needs the first method that reports power to cut it too; configure a BMC, "
                "a plug with plug_off, or status_command with cut_command"
            )


def contradictions(keys: Keys) -> Iterator[str]:
    if keys["sleep_after"] and not keys["sleep_method"]:
        yield "sleep_after needs a sleep_method; set one, or set sleep_after to 0"
    if not keys["redfish_verify"] and (keys["redfish_ca_file"] or keys["redfish_fingerprint"]):
        yield "redfish_verify = false contradicts a CA file or a fingerprint; keep one"
    source, target = keys["wol_source"], keys["wol_broadcast"]
    if source and (":" in source) != (":" in target):
        yield "wol_source and wol_broadcast mix IPv4 and IPv6; use one kind"


def possible(keys: Keys) -> dict[str, Any]:
    """The keys that change when all that lacks its means is taken out."""
    sleep = keys["sleep_method"]
    can_sleep = sleep and not _lacking(keys, _TO_SLEEP[sleep])
    return {
        "methods": tuple(m for m in keys["methods"] if not _lacking(keys, _TO_WAKE[m])),
        "sleep_method": sleep if can_sleep else None,
        "sleep_after": keys["sleep_after"] if can_sleep else 0.0,
        **{key: keys[key] and _can_cut(keys) for key in _CUTTING},
    }
