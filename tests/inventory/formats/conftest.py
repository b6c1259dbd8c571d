from pathlib import Path
from typing import NamedTuple

import pytest

SAMPLES = Path(__file__).with_name("samples")


class Found(NamedTuple):
    """What a load has made of a file. Of a MAC, only what follows 02:00:5e:00 is kept."""

    macs: dict
    bmcs: dict
    by_address: dict
    groups: dict
    notes: str


@pytest.fixture
def load(site):
    """Loads a sample by its name, or else a file with this text."""

    def load(name, text=None, toml=""):
        path = SAMPLES / name if text is None else site.write(name, text)
        inventory = site.load(f'inventory = ["{path}"]\n{toml}').inventory
        hosts = inventory.listed()
        return Found(
            macs={name: ending(host.rules.mac) for name, host in hosts.items()},
            bmcs={
                name: host.values()["bmc"] for name, host in hosts.items() if host.values()["bmc"]
            },
            by_address={ip: ending(mac) for ip, mac in inventory.macs_by_address.items()},
            groups={name: host.rules.group for name, host in hosts.items()},
            notes="\n".join(inventory.notes),
        )

    return load


@pytest.fixture
def refusal(site):
    def refusal(name, text):
        site.write(name, text)
        return site.refusal(f'inventory = ["{name}"]')

    return refusal


def ending(mac):
    return mac and mac.removeprefix("02:00:5e:00:")
