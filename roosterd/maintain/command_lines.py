"""Turns the templates of --run, --reboot and --check into each machine's arguments."""

import shlex
import shutil
from collections.abc import Mapping

from roosterd.core.enums.service import MaintenanceStage as Stage
from roosterd.core.policy import Roster
from roosterd.errors import RequestError
from roosterd.inventory import templates
from roosterd.inventory.inventory import Inventory

OPTIONS = {Stage.RUNNING: "--run", Stage.REBOOTING: "--reboot", Stage.CHECKING: "--check"}
CommandLines = Mapping[Stage, list[str]]


def for_each(
    names: Roster, given: Mapping[Stage, str], inventory: Inventory
) -> dict[str, CommandLines]:
    """Returns every machine's commands, so that a bad one is refused before any has run."""
    split = {stage: _split(OPTIONS[stage], text, inventory) for stage, text in given.items()}
    lines: dict[str, CommandLines] = {
        name: {stage: _fill(OPTIONS[stage], words, name, fields) for stage, words in split.items()}
        for name, fields in inventory.fields(names)
    }
    programs = {(stage, argv[0]) for own in lines.values() for stage, argv in own.items()}
    for stage, program in sorted(programs):
        if not shutil.which(program):
            raise RequestError(
                f"{OPTIONS[stage]}: there is no program {program!r} on this machine. The command "
                "runs here, with no shell; to run one on the node, write 'ssh {host} ...'",
                2,
            )
    return lines


def _split(option: str, text: str, inventory: Inventory) -> list[str]:
    """Splits a template into words before it is filled in, so no value can add an argument."""
    try:
        words = shlex.split(text)
        for word in words:
            templates.check(word, inventory.columns)
    except ValueError as error:
        raise RequestError(f"{option}: {error}", 2) from None
    if not words:
        raise RequestError(f"{option} is empty; give a command, or leave the option out", 2)
    return words


def _fill(option: str, words: list[str], name: str, fields: Mapping[str, str]) -> list[str]:
    try:
        argv = [templates.fill(word, fields) for word in words]
    except ValueError as error:
        raise RequestError(f"{option} for {name}: {error}", 2) from None
    for word, argument in zip(words, argv, strict=True):
        if argument.startswith("-") and not word.startswith("-"):
            raise RequestError(f"{option} for {name}: {argument!r} would be read as an option", 2)
    return argv
