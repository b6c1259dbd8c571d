"""The settings that a simulation runs with."""

import tomllib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from roosterd.errors import ConfigError
from roosterd.settings import config, config_sources, load
from roosterd.settings.condor_knobs import Given, HostRole
from roosterd.settings.document import Document
from roosterd.settings.keys import shown


def configured(toml: str = "") -> config.Config:
    """Loads settings from this text alone, with no file, variable or knob of the host."""
    problems: list[str] = []
    document = Document(data=tomllib.loads(toml))
    given = config_sources.from_document(document, problems)
    settings = config_sources.validate(given, document, problems)
    sources = dict.fromkeys(given, "simulation")
    return config.assemble(settings, document, sources, HostRole(), secrets=False)


def values_to_try(
    table: Mapping[str, Any], source: str, options: Sequence[str]
) -> dict[str, Given]:
    """Returns a scenario's [settings], with each `--set key=value` over them."""
    tried = {}
    for name, content in table.items():
        pairs = content.items() if isinstance(content, dict) else [("", content)]
        for key, value in pairs:
            text = shown(tuple(value) if isinstance(value, list) else value)
            tried[f"{name}.{key}".rstrip(".")] = Given(text, source)
    for option in options:
        key, equals, text = option.partition("=")
        if not equals:
            raise ConfigError(f"--set {option}: has no value; write --set rooster.max_booting=20")
        tried[key.strip()] = Given(text.strip(), "--set")
    return tried


def load_with(
    path: Path | None, tried: Mapping[str, Given], base: Mapping[str, str]
) -> config.Config:
    """Loads the host's configuration, with `base` and then `tried` over it."""
    texts = {key: str(given.value) for key, given in tried.items()}
    try:
        return load.load(path, {**base, **texts}, secrets=False)
    except ConfigError as error:
        raise ConfigError(*(_attributed(problem, tried) for problem in error.problems)) from None


def _attributed(problem: str, tried: Mapping[str, Given]) -> str:
    """Rewords a problem with a value to try, which the loader takes for an override."""
    for key, given in tried.items():
        if problem.startswith(f"{config_sources.OVERRIDE}: {key}:"):
            told = problem.removeprefix(config_sources.OVERRIDE)
            return given.source + told.replace("edit it, and reload", "try a copy with --config")
    return problem
