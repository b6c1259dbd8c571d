"""Reads dnsmasq's `dhcp-host` lines, also as a hosts file has them, and the files that it names."""

import re
from collections import deque
from collections.abc import Iterator
from pathlib import Path

from roosterd.core.addresses import six_bytes
from roosterd.inventory.formats.reading import FileReading, Mention

_SIGN = re.compile(
    r"^[ \t]*(dhcp-(host|hostsfile|hostsdir|range)|conf-(file|dir))[ \t]*=", re.M | re.I
)
_MAC = r"\w\w?([:-]\w\w?){5}"
_HOSTS_FILE_SIGN = re.compile(rf"^([^#\n]{{0,500}},[ \t]*{_MAC}\b|[ \t]*{_MAC}[ \t]*,)", re.M)
_COMMENT = re.compile(r"(^|\s)#.*")
_LEASE_TIME = re.compile(r"\d+[smhdw]?|infinite", re.I)
_IPV4 = re.compile(r"\d+(\.\d+){3}")
_NOT_ABOUT_THE_HOST = ("id:", "set:", "tag:", "net:", "[")  # An IPv6 address has brackets.
_OTHER_HARDWARE = re.compile(r"[0-9a-f]{1,2}-.*:.*|.*\*.*|(\w\w?:){6,}\w\w?", re.I)
_ETHERNET_TYPE = re.compile(r"^0?1-(?=.*:)")


def is_configuration(text: str) -> bool:
    return bool(_SIGN.search(text))


def is_hosts_file(text: str) -> bool:
    return bool(_HOSTS_FILE_SIGN.search(text)) and not text.lstrip().startswith(("[", "{", "<"))


def read(text: str, reading: FileReading) -> Iterator[Mention]:
    """Reads a configuration or a hosts file, whose lines lack the `dhcp-host=`."""
    files = deque([(reading.path, text, is_configuration(text))])
    while files:
        path, content, has_options = files.popleft()
        for number, padded in enumerate(content.split("\n"), 1):
            source = f"{path}:{number}"
            line = _COMMENT.sub("", padded).strip()
            option, _, value = map(str.strip, line.partition("="))
            option = option.lower()
            if option == "dhcp-host":
                yield from _host(source, value, reading)
            elif line and not has_options:
                yield from _host(source, line, reading)
            elif option in ("conf-file", "conf-dir", "dhcp-hostsfile", "dhcp-hostsdir"):
                for included in _files(path.parent, value, source, reading):
                    included_text = reading.included_text(included, source)
                    files.append((included, included_text, option.startswith("conf-")))


def _files(base: Path, value: str, source: str, reading: FileReading) -> list[Path]:
    """Returns the files that an option names. After a directory come endings to take or to skip."""
    name, *endings = _fields(value)
    path = base / name
    try:
        if not path.is_dir():
            return [path]
        files = sorted(file for file in path.iterdir() if file.is_file())
    except OSError as error:
        cause = "these included directories are left out"
        reading.note(source, cause, f"{path} ({error.strerror})")
        return []
    taken = tuple(ending[1:] for ending in endings if ending.startswith("*"))
    skipped = ("~", *(ending for ending in endings if ending and not ending.startswith("*")))
    return [
        file
        for file in files
        if not file.name.startswith((".", "#")) and not file.name.endswith(skipped)
        if not taken or file.name.endswith(taken)
    ]


def _fields(value: str) -> list[str]:
    return [field.strip().strip('"') for field in value.split(",")]


def _host(source: str, value: str, reading: FileReading) -> Iterator[Mention]:
    """Yields the host of one line once for each MAC. The fields may come in any order."""
    macs = []
    addresses = []
    names = []
    is_ignored = False
    for field in filter(None, _fields(value)):
        hardware = _ETHERNET_TYPE.sub("", field)
        if field.lower().startswith(_NOT_ABOUT_THE_HOST) or _LEASE_TIME.fullmatch(field):
            continue
        if field.lower() == "ignore":
            is_ignored = True
        elif _IPV4.fullmatch(field):
            addresses.append(field)
        elif _OTHER_HARDWARE.fullmatch(hardware):
            continue  # A wildcard or an address of another kind of network wakes nothing.
        elif ":" in field or (six_bytes(field) and not field.isalnum()):
            macs.append(hardware)
        else:
            names.append(field)

    label = next(iter(names + addresses + macs), value)
    if len(names) > 1:
        reading.complain(source, f"has the names {names[0]!r} and {names[1]!r}; keep one")
    elif is_ignored:
        reading.note(source, "these hosts have `ignore`, and are left out", label)
    elif not macs:
        reading.note(source, "these hosts have no whole Ethernet MAC, and are left out", label)
    elif not names and not addresses:
        reading.note(source, "these MACs have no name and no address, and are left out", label)
    else:
        for mac in macs:
            cells = {"mac": mac, "ip": addresses[0] if addresses else ""}
            yield Mention(source, label, cells, tuple(addresses))
