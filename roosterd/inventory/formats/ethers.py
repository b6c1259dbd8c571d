"""Reads /etc/ethers, which has a MAC and a host name or an IPv4 address on each line."""

from collections.abc import Iterator

from roosterd.core.addresses import six_bytes
from roosterd.inventory.formats.reading import FileReading, Mention


def read(text: str, reading: FileReading) -> Iterator[Mention]:
    for number, line in enumerate(text.split("\n"), 1):
        source = f"{reading.path}:{number}"
        match line.partition("#")[0].split():
            case [] | ["+"]:  # A plus refers to NIS.
                pass
            case [name, mac] if six_bytes(mac) and not six_bytes(name):
                yield Mention(source, name, {"mac": mac})
            case [mac, name]:
                yield Mention(source, name, {"mac": mac})
            case _:
                reading.complain(
                    source,
                    "is not a MAC and one host name; correct it, start it with #, or for a table "
                    "add a header such as name,mac",
                )
