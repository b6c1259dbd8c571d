"""Fills in one machine's BMC, plug and commands."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

from roosterd.core.enums import Method
from roosterd.inventory import templates
from roosterd.inventory.requirements import Keys
from roosterd.settings import value_types

PRESETS = {
    "tasmota": {
        "plug_command_topic": "cmnd/{plug}/POWER",
        "plug_state_topic": "stat/{plug}/POWER",
        "plug_query_topic": "cmnd/{plug}/POWER",
        "plug_query_payload": "",
        "plug_on": "ON",
        "plug_off": "OFF",
        "plug_state_key": "",
        "plug_state_on": "ON",
        "plug_state_off": "OFF",
    },
    "zigbee2mqtt": {
        "plug_command_topic": "zigbee2mqtt/{plug}/set",
        "plug_state_topic": "zigbee2mqtt/{plug}",
        "plug_query_topic": "zigbee2mqtt/{plug}/get",
        "plug_query_payload": '{"state": ""}',
        "plug_on": '{"state": "ON"}',
        "plug_off": '{"state": "OFF"}',
        "plug_state_key": "state",
        "plug_state_on": "ON",
        "plug_state_off": "OFF",
    },
}
BMC = ("bmc", "redfish_system")
PLUG = ("plug", *PRESETS["tasmota"])
COMMANDS = ("command", "status_command", "shutdown_command", "cut_command")
COLUMNS = ("bmc", "redfish_system", "plug")  # keys that an inventory's column can set


def templates_in(keys: Keys) -> Iterator[tuple[str, str]]:
    for key in (*BMC, *PLUG):
        yield key, keys.get(key, "")
    for key in COMMANDS:
        yield from ((key, argument) for argument in keys.get(key, ()))


def _bmc(text: str) -> str:
    scheme, _, rest = text.rpartition("://")
    if "@" in text:  # not quoted back: it may hold a password
        raise ValueError("holds a login; use bmc_user and bmc_password_file")
    if scheme and scheme.lower() != "https":
        raise ValueError(f"{text!r} would not protect the password; use https://, or no scheme")
    address = rest.rstrip("/").removesuffix("/redfish/v1") if scheme else rest
    if address.count(":") > 1 and not address.startswith("["):
        raise ValueError(f"{text!r} is not an address; put an IPv6 address in brackets")
    host, port = value_types.split_address(address)
    octets = host.split(".")
    if port == 0:
        raise ValueError(f"{text!r} has the port 0; give the BMC's port, or none")
    # The resolver reads 10.0.0.010 as 10.0.0.8, which is another machine's BMC.
    if all(map(str.isdigit, octets)) and (
        len(octets) != 4 or any(o != str(int(o)) or int(o) > 255 for o in octets)
    ):
        raise ValueError(f"{text!r} is not an IPv4 address; write four of 0 to 255, unpadded")
    return ("https://" if scheme else "") + address


_CHECKS: dict[str, Callable[[str], str]] = {
    "bmc": _bmc,
    **{key: value_types.topic for key in PLUG if key.endswith("_topic")},
}


def fill(keys: Keys, fields: Mapping[str, str], named: bool, problems: list[str]) -> dict[str, Any]:
    """A device that cannot be filled in whole is left out whole."""
    fields = dict(fields)
    filled: dict[str, Any] = dict.fromkeys((*BMC, *PLUG), "")
    # A preset in [wake] must not demand a plug of the machines that use none.
    has_plug = keys["plug"] or Method.MQTT in keys["methods"]
    wanted = (BMC, PLUG) if has_plug else (BMC,)
    for device in wanted if named else ():
        found = {}
        for key in device:
            if not keys[key]:
                continue
            try:
                text = templates.fill(keys[key], fields)
                found[key] = fields[key] = _CHECKS.get(key, str)(text)
            except ValueError as error:
                problems.append(f"{key}: {error}")
                break
        else:
            filled |= found
    for key in COMMANDS:
        try:
            filled[key] = tuple(templates.fill(argument, fields) for argument in keys[key])
        except ValueError as error:
            problems.append(f"{key}: {error}")
            filled[key] = ()
    return filled
