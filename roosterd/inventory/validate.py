"""Mistakes that no single key shows."""

from collections.abc import Collection, Iterable, Iterator, Mapping

from roosterd.core.enums import Method
from roosterd.inventory import devices, requirements, templates
from roosterd.inventory.builder import Builder, given_in
from roosterd.inventory.merge import Entry, clash
from roosterd.settings.config_sources import Document
from roosterd.settings.host import Host
from roosterd.settings.models import Settings


def _tables(
    settings: Settings, document: Document, builder: Builder
) -> Iterator[tuple[str, requirements.Keys]]:
    yield wake_place(document), builder.pool_keys
    for array in ("group", "host"):
        for index, table in enumerate(getattr(settings, array)):
            yield f"{document.place(array, index)}: [[{array}]] {table.name}", given_in(table)


def wake_place(document: Document) -> str:
    return f"{document.file}: [wake]" if document.file else "[wake]"


def bad_templates(
    settings: Settings, document: Document, builder: Builder, columns: Collection[str]
) -> Iterator[str]:
    for place, keys in _tables(settings, document, builder):
        for key, template in devices.templates_in(keys):
            try:
                templates.check(template, sorted(columns))
            except templates.TemplateError as error:
                yield f"{place}: {key}: {error}"


def bad_broker(settings: Settings, document: Document, builder: Builder) -> Iterator[str]:
    mqtt = settings.mqtt
    place = f"{document.file}: [mqtt]" if document.file else "[mqtt]"
    users = (keys.get("methods", ()) for _, keys in _tables(settings, document, builder))
    if not mqtt.host and (settings.events.mqtt or any(Method.MQTT in m for m in users)):
        yield f"{place}: events.mqtt and the method mqtt need a broker; set host"
    if mqtt.password_file and not mqtt.user:
        yield f"{place}: password_file needs a user; set one"
    if mqtt.key_file and not mqtt.cert_file:
        yield f"{place}: key_file needs a cert_file; set one"
    if (mqtt.ca_file or mqtt.cert_file) and not mqtt.tls:
        yield f"{place}: certificates do nothing without TLS; set tls = true"


def bad_defaults(document: Document, builder: Builder, columns: Collection[str]) -> Iterator[str]:
    """[wake] may leave a device's address to the inventory, but someone has to give it."""
    keys = builder.keys()
    keys |= {key: keys[key] or key for key in devices.COLUMNS if key in columns}
    keys["command"] = keys["command"] or builder.knob_command
    for problem in requirements.unmet(keys):
        yield f"{wake_place(document)}: {problem}"


def used_clashes(entry: Entry, keys: requirements.Keys) -> Iterator[str]:
    """Two files may disagree about a column that nothing uses."""
    used = set(devices.COLUMNS).union(
        *(templates.placeholders(template) for _, template in devices.templates_in(keys))
    )
    for column in sorted(entry.clashes.keys() & used - {"mac", "group", "host"}):
        yield clash(entry, column)


def shared_devices(hosts: Iterable[Host]) -> Iterator[str]:
    """Switching one of two machines on one BMC or plug would switch the other."""
    owners: dict[tuple[object, ...], Host] = {}
    for host in hosts:
        for device, (what, remedy) in _devices(host).items():
            if (owner := owners.setdefault(device, host)) is not host:
                yield (
                    f"{host.sources[-1]}: {host.name} has the {what}, as has {owner.name} at "
                    f"{owner.sources[-1]}; {remedy}"
                )
                break


def _devices(host: Host) -> Mapping[tuple[object, ...], tuple[str, str]]:
    found: dict[tuple[object, ...], tuple[str, str]] = {}
    ways = {*map(str, host.rules.methods), str(host.rules.reporter), str(host.rules.sleep_method)}
    if "ipmi" in ways:  # IPMI knows nothing of redfish_system
        name, port = host.ipmi_address
        found["ipmi", name.lower(), port] = f"BMC {host.bmc}", "give each its own"
    if "redfish" in ways:
        system = host.redfish_system.rstrip("/").rpartition("/")[2]
        found["redfish", host.redfish_url.lower().removesuffix(":443"), system] = (
            f"BMC {host.bmc}",
            "give each its own, or its own redfish_system",
        )
    if "mqtt" in ways:
        found["mqtt", host.plug_command_topic, host.plug_on] = (
            f"plug {host.plug_command_topic}",
            "give each its own",
        )
    return found
