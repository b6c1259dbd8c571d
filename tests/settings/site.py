import os

import pytest

from roosterd.errors import ConfigError
from roosterd.settings.load import load


class Site:
    """A directory of an administrator's files."""

    def __init__(self, path):
        self.path = path
        self.file = path / "roosterd.toml"
        self.write("pw", "hunter2\n")

    def write(self, name, text):
        (self.path / name).write_bytes(text.encode() if isinstance(text, str) else text)
        return self.path / name

    def load(self, toml="", *args, **options):
        return load(self.write(self.file.name, toml), *args, **options)

    def refusal(self, toml="", *args):
        with pytest.raises(ConfigError) as caught:
            self.load(toml, *args)
        return str(caught.value).replace(f"{self.path}/", "")


@pytest.fixture
def site(tmp_path, monkeypatch):
    for name in list(os.environ):
        if name.upper().startswith(("ROOSTERD_", "_CONDOR_", "CREDENTIALS_")):
            monkeypatch.delenv(name)
    monkeypatch.setenv("CONDOR_CONFIG", os.devnull)
    return Site(tmp_path)
