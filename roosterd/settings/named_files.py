"""Finds the files that the settings name, and reads the secrets among them."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pydantic import SecretStr

from roosterd import files
from roosterd.core.setting_declaration import Setting
from roosterd.errors import ConfigError
from roosterd.power.host import is_secret
from roosterd.settings import credentials
from roosterd.settings.keys import ARRAYS, TABLES, VARIABLE_PREFIX


class NamedFiles:
    """Collects the secrets, and the problems with files, of the tables that it is given."""

    def __init__(self, toml_file: Path | None, sources: Mapping[str, str], *, read: bool) -> None:
        self.secrets: dict[Path, SecretStr] = {}
        self.problems: list[str] = []
        self._toml_file = toml_file
        self._sources = sources
        self._read = read

    def locate_and_read(self, table: str, given: Mapping[str, Any]) -> dict[str, Any]:
        """Returns the table's values with every path made absolute, and reads each `*_file`."""
        label = f"{table}.{given.get('name')}" if table in ARRAYS else table
        located = dict(given)
        for name, value in sorted(given.items()):
            key = f"{label}.{name}".removeprefix(".")
            setting = TABLES[table][name]
            if setting.annotation == tuple[Path, ...]:
                located[name] = tuple(files.locate(path, self._base(key)) for path in value)
            elif setting.annotation is Path:
                located[name] = files.locate(value, self._base(key))
            elif isinstance(value, Path):
                located[name] = credentials.locate(value, self._base(key))
                try:
                    if self._read:
                        self._open(located[name], setting)
                except ConfigError as error:
                    problem = credentials.in_terms_of_the_original(
                        located[name], self._base(key), str(error)
                    )
                    self.problems.append(f"{key}: {problem}")
        return located

    def _base(self, key: str) -> Path:
        """Returns the directory at which a relative path in this key starts."""
        from_variable = self._sources.get(key, "").startswith(VARIABLE_PREFIX)
        return self._toml_file.parent if self._toml_file and not from_variable else Path.cwd()

    def _open(self, path: Path, setting: Setting) -> None:
        """Keeps the file's secret. Of any other file, it only checks that it can be read."""
        if not is_secret(setting):
            files.read_text(path)
            return
        try:
            self.secrets[path] = SecretStr(setting.check(files.read_secret(path)))
        except ValueError as error:
            raise ConfigError(f"{path}: {error}") from None
