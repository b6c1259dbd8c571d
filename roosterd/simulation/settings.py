"""Settings for a simulation, from TOML text alone: no file, variable or knob of this host."""

import tomllib

from roosterd.settings import config, layers


def configured(toml: str = "") -> config.Config:
    problems: list[str] = []
    document = layers.Document(data=tomllib.loads(toml))
    given = layers.from_document(document, problems)
    settings = layers.validate(given, document, problems)
    return config.assemble(settings, document, dict.fromkeys(given, "simulation"), secrets=False)
