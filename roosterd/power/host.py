"""All that is needed to switch one machine, with templates filled in and secrets read."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, TypeVar

from pydantic import SecretStr

from roosterd.core.policy import MachineRules
from roosterd.core.setting_declaration import HOUR, Seconds, Setting, declared, live_key

S = TypeVar("S", bound="MethodSettings")

_SECRET = SecretStr | None


def is_secret(setting: Setting) -> bool:
    """Says whether the key names a file, and the field holds the secret in that file."""
    return setting.annotation == _SECRET


@dataclass(frozen=True)
class MethodSettings:
    """The base of each power method's settings. An empty value means "not configured"."""

    def secrets(self) -> Iterator[str]:
        """Yields each text that must never be shown."""
        for value in vars(self).values():
            if isinstance(value, SecretStr):
                yield value.get_secret_value()


@dataclass(frozen=True, slots=True)
class Host:
    """One machine as the settings and the inventory describe it."""

    name: str
    sources: tuple[str, ...] = ()  # Each source is the file and line of a place that names it.
    rules: MachineRules = field(default_factory=MachineRules)
    problem: str = ""  # The problem says why the host lacks something that the settings intend.
    method_settings: tuple[MethodSettings, ...] = ()
    device_timeout: Seconds = live_key("wake.device_timeout", 20.0, ge=0.1, le=HOUR)
    """The deadline of one call to a device or script, which is then killed."""

    def settings(self, record: type[S]) -> S:
        """Returns the host's settings for one method."""
        for settings in self.method_settings:
            if type(settings) is record:
                return settings
        return record()

    def values(self) -> dict[str, Any]:
        """Returns the value of every key that says how the host's devices are reached."""
        return {"device_timeout": self.device_timeout} | {
            setting.name: vars(record)[attribute]
            for record in self.method_settings
            for attribute, setting in declared(type(record)).items()
        }
