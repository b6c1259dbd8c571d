"""Reads the `host` declarations of ISC's dhcpd.conf, and of the files that it includes."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from roosterd.core.addresses import host_name, is_ipv4, short_name
from roosterd.errors import ConfigError
from roosterd.inventory.formats import columns
from roosterd.inventory.formats.reading import FileReading, Mention

_SIGN = re.compile(
    r'^[ \t]*(include\s+"|subnet6?[ \t]+[0-9a-f]+[.:])'
    r'|^[^#\n]{0,500}\b(host\s+("[^"\n]*"|[\w.-]+)\s*\{|hardware\s+ethernet\s+\w\w?:)',
    re.M | re.I,
)
_TOKEN = re.compile(r'"(?:[^"\\\n]|\\.)*"|#.*|[{};"]|[^\s{};,="#]+')
_MAX_DEPTH = 32


@dataclass
class _Block:
    """A declaration with braces, and what its own statements say."""

    source: str
    head: list[str]
    parent: "_Block | None" = None
    macs: list[str] = field(default_factory=list)
    addresses: list[str] = field(default_factory=list)
    host_name: str = ""
    is_dynamic: bool = False  # The server wrote the block, and a later one replaces it.
    is_refused: bool = False

    @property
    def kind(self) -> str:
        return self.head[0].lower() if self.head else ""


def is_dhcpd(text: str) -> bool:
    return bool(_SIGN.search(text))


def read(text: str, reading: FileReading) -> Iterator[Mention]:
    hosts: dict[object, _Block] = {}
    for block in _blocks(text, reading):
        if block.kind == "host" and len(block.head) == 2:
            hosts[block.head[1] if block.is_dynamic else id(block)] = block
        elif block.macs and block.kind != "lease":
            reading.complain(block.source, "has a hardware address, but is not `host NAME {`")
    for host in hosts.values():
        declared = host.head[1].strip('"')
        if host.is_refused:
            reading.note(host.source, "these hosts are denied or deleted, and left out", declared)
        elif not host.macs:
            cause = "these hosts have no `hardware ethernet`, and are left out"
            reading.note(host.source, cause, declared)
        else:
            name = _machine_name(host, declared, reading)
            has_own_name = short_name(declared.lower()) == short_name(name.lower())
            addresses = tuple(host.addresses)
            for mac in host.macs:
                cells = {"mac": mac, "ip": addresses[0] if addresses else ""}
                yield Mention(host.source, name, cells, addresses, rank=int(has_own_name))


def _machine_name(host: _Block, declared: str, reading: FileReading) -> str:
    """Returns the name that the machine is told, else its address's, else the declared one."""
    if columns.names_a_bmc(declared):
        return declared  # A BMC may be told the name of its machine.
    block: _Block | None = host
    while block and block.kind in ("host", "group"):
        if host_name(block.host_name):
            return block.host_name
        block = block.parent
    match host.addresses:
        case [name] if not is_ipv4(name):
            stem = short_name(declared.lower())
            if re.match(rf"{re.escape(stem)}($|[._-])", name.lower()):
                return declared
            cause = "these hosts go by the name of their fixed-address"
            reading.note(host.source, cause, f"{declared} as {name}")
            return name
    return declared


def _blocks(text: str, reading: FileReading) -> Iterator[_Block]:
    """Yields each block once it is closed. Raises ConfigError if the file cannot be parsed."""
    open_blocks = [_Block(str(reading.path), [])]
    files = [(reading.path, _statements(reading.path, text))]
    while files:
        path, statements = files[-1]
        statement = next(statements, None)
        if statement is None:
            files.pop()
            continue
        source, words, end = statement
        if end == "{":
            open_blocks.append(_Block(source, words, open_blocks[-1]))
            if len(open_blocks) > _MAX_DEPTH:
                raise ConfigError(f"{source}: is inside {_MAX_DEPTH} blocks; close them with }}")
        elif end == "}":
            if len(open_blocks) == 1:
                raise ConfigError(f"{source}: has a }} that closes nothing; remove it")
            yield open_blocks.pop()
        elif len(words) == 2 and words[0].lower() == "include":
            included = path.parent / words[1].strip('"')
            files.append((included, _statements(included, reading.included_text(included, source))))
        else:
            _apply(words, open_blocks[-1], source, reading)
    if len(open_blocks) > 1:
        raise ConfigError(f"{open_blocks[-1].source}: the block never ends; close it with }}")


def _statements(path: Path, text: str) -> Iterator[tuple[str, list[str], str]]:
    """Yields the place and the words of each statement, and the brace or semicolon after them."""
    words: list[str] = []
    source = ""
    for number, line in enumerate(text.split("\n"), 1):
        for token in _TOKEN.findall(line):
            if not words:
                source = f"{path}:{number}"
            if token == '"':
                raise ConfigError(f"{path}:{number}: a text never ends; close its quote")
            if token == "}" and words:
                raise ConfigError(f"{source}: the statement never ends; end it with ;")
            if token in ("{", "}", ";"):
                yield source, words, token
                words = []
            elif not token.startswith("#"):
                words.append(token)
    if words:
        raise ConfigError(f"{source}: the statement never ends; end it with ;")


def _apply(words: list[str], block: _Block, source: str, reading: FileReading) -> None:
    """Keeps what a statement says about a host. All other statements are the server's business."""
    match [word.lower() for word in words]:
        case ["hardware", "ethernet", mac] if block.parent:
            block.macs.append(mac)
        case ["hardware", "ethernet", *_]:
            reading.complain(source, "needs to be in a host, with one MAC and a ; after it")
        case ["fixed-address", *_]:
            block.addresses += [word.strip('"') for word in words[1:]]
        case ["option" | "supersede", "host-name", _]:
            block.host_name = words[-1].strip('"')
        case ["ddns-hostname", name] if name.startswith('"') and not block.host_name:
            block.host_name = words[-1].strip('"')
        case ["dynamic"]:
            block.is_dynamic = True
        case ["deny" | "ignore", "booting"] | ["deleted"]:
            block.is_refused = True
