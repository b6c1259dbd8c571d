"""Finds roosterd's state for a command that only reads, on whatever host it is given.

The state comes from the first of these that has it:

1. the daemon on this host, unless it is a standby;
2. the database on this host, unless a roosterd on another host has taken its place;
3. the ad that a roosterd keeps in the collector.
"""

import os
from dataclasses import dataclass, field
from pathlib import Path

from roosterd.condor.call_records import DaemonAd
from roosterd.condor.client import CondorPool
from roosterd.condor.worker.calls import Worker
from roosterd.control.client import ControlClient, NoDaemon
from roosterd.control.requests import StateRequest
from roosterd.errors import PoolError, RequestError
from roosterd.settings import load
from roosterd.settings.config import Config
from roosterd.state import collector_ad
from roosterd.state.image import Image, from_lines
from roosterd.store.database import FILE_NAME


@dataclass
class Source:
    """Where the state was found. With no image, it is in the database, or nowhere."""

    image: Image | None = None
    daemon: ControlClient | None = None  # The image is from this host's daemon.
    ad: DaemonAd | None = None  # The image is from this ad.
    running: bool | None = None  # This is None if no roosterd is known, here or elsewhere.
    why_no_ad: str = ""
    notes: list[str] = field(default_factory=list)


def ask_the_daemon(path: Path | None) -> Source:
    """Returns the image of this host's daemon, if one runs and answers."""
    daemon = ControlClient(load.state_dir(path))
    try:
        image = from_lines(daemon.ask(StateRequest()).image)
    except NoDaemon:
        return Source()
    except RequestError as error:
        note = f"what only the running daemon knows is left out: {error}"
        return Source(running=True, notes=[note])
    return Source(image, daemon, running=True)


async def look_for_an_ad(config: Config, pool: CondorPool, here: Source) -> Source:
    """Returns the ad's image, or else what this host has."""
    if here.running is None and has_database(config):
        here.running = False
    if not may_be_elsewhere(config):
        return here
    try:
        ad = await best_ad(config, pool)
        # A standby's own image gives way only to that of an active roosterd on another host.
        if ad is None or (here.image and (ad.is_local or not ad.active)):
            here.why_no_ad = "the collector has no ad of a roosterd on another host"
            return here
        packed = await pool.call(Worker.daemon_image, ad.name)
    except PoolError as error:
        here.why_no_ad = f"the pool cannot be asked: {error}"
        return here
    image = collector_ad.unpack(packed)
    if image is None:
        here.why_no_ad = collector_ad.unreadable(ad.host)
        return here
    return Source(image, ad=ad, running=ad.running)


async def best_ad(config: Config, pool: CondorPool) -> DaemonAd | None:
    """Returns the ad that counts for more than what this host has. May raise PoolError."""
    ads = await pool.call(Worker.daemon_ads, patiently=True)
    if can_read_database(config):
        is_stray_database = config.role.is_access_point
        ads = [ad for ad in ads if not ad.is_local and (ad.active or is_stray_database)]
    return max(ads, key=lambda ad: (ad.active, ad.term, ad.running, ad.heard), default=None)


def may_be_elsewhere(config: Config) -> bool:
    """Says whether an ad could be a better source than this host's database."""
    if config.follows_negotiator or config.role.is_access_point:
        return True
    return not can_read_database(config)


def has_database(config: Config) -> bool:
    return os.path.lexists(config.settings.state_dir / FILE_NAME)


def can_read_database(config: Config) -> bool:
    return os.access(config.settings.state_dir / FILE_NAME, os.R_OK)
