"""The list of all power methods, and what is derived from it."""

from collections.abc import Mapping

from roosterd.core.enums.power import Method
from roosterd.core.policy import MachineRules
from roosterd.core.setting_declaration import all_declared
from roosterd.power import command, ipmi, mqtt, redfish, wol
from roosterd.power.backend import PowerBackend

# Templates are filled in this order, so a later method's may use an earlier one's address.
BACKENDS: Mapping[Method, type[PowerBackend]] = {
    Method.WOL: wol.WolBackend,
    Method.IPMI: ipmi.IpmiBackend,
    Method.REDFISH: redfish.RedfishBackend,
    Method.MQTT: mqtt.MqttBackend,
    Method.COMMAND: command.CommandBackend,
}

CAPABILITIES = {method: BACKENDS[method].capabilities for method in Method}
_RECORDS = [backend.settings for backend in BACKENDS.values()]
METHOD_KEYS = {setting.name: setting for setting in all_declared(*_RECORDS)}
TEMPLATE_KEYS = {name: setting for name, setting in METHOD_KEYS.items() if setting.template}
COLUMN_KEYS = frozenset(name for name, setting in TEMPLATE_KEYS.items() if setting.column)
ADDRESS_KEYS = tuple(
    dict.fromkeys(backend.address_key for backend in BACKENDS.values() if backend.address_key)
)


def backends_in_use(rules: MachineRules) -> dict[Method, type[PowerBackend]]:
    """Returns the methods that wake a machine, report its power or shut it down."""
    used = (*rules.methods, rules.status_method, rules.sleep_method)
    return {method: backend for method, backend in BACKENDS.items() if method in used}
