"""Finds out whether this process could run the programs that the settings name.

A daemon starts without them, since it can still wake the other machines.
"""

import os
import re
import shutil
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from roosterd import files
from roosterd.core.enums.power import Method
from roosterd.errors import ConfigError
from roosterd.settings.config import Config

_INTERPRETER = re.compile(r"(ba|da|z)?sh|perl|python[\d.]*")
_FIRST_LINE = re.compile(rb"#![ \t]*([^ \t\n]+)")
_MAX_FIRST_LINE = 256  # Linux reads no more of it.


def problems(config: Config) -> list[str]:
    """Returns a problem for each program that could not be run."""
    found = []
    for key, words in dict.fromkeys(_commands(config)):
        try:
            _check(words)
        except ConfigError as error:
            found.append(f"{key}: {error}")
    return found


def _commands(config: Config) -> Iterator[tuple[str, tuple[str, ...]]]:
    """Yields each key that holds a command, with the words in it that may name a file."""
    hosts = config.inventory.listed().values()
    for key, argv in config.commands().items():
        name = key.rpartition(".")[2]
        if key == "wake.command" and not _is_used_to_wake(config, argv[0]):
            continue  # ROOSTER_WAKEUP_CMD sets this key, whether it is used or not.
        if key == "events.hook" or "{" not in "".join(_file_words(argv)):
            yield key, _file_words(argv)
        else:  # Each machine has a program of its own.
            own = (host.values().get(name) for host in hosts)
            yield from ((name, _file_words(filled)) for filled in own if filled)


def _is_used_to_wake(config: Config, program: str) -> bool:
    """Says whether any machine is woken by the command in [wake], which runs this program."""
    commands = config.commands()
    for group, rules in config.inventory.group_rules().items():
        if Method.COMMAND in rules.methods and f"group.{group}.command" not in commands:
            return True
    return any(
        Method.COMMAND in host.rules.methods and host.values()["command"][:1] == (program,)
        for host in config.inventory.listed().values()
    )


def _file_words(argv: Sequence[str]) -> tuple[str, ...]:
    """Returns the program, and the script if the program is an interpreter that is given one."""
    if _INTERPRETER.fullmatch(Path(argv[0]).name) and argv[1:] and argv[1].startswith("/"):
        return argv[0], argv[1]
    return (argv[0],)


def _check(words: Sequence[str]) -> None:
    name, *scripts = words
    program = _find(name)
    if program.name == "sudo" and "NoNewPrivs:\t1" in Path("/proc/self/status").read_text():
        raise ConfigError(
            f"{program}: does not work in the service's sandbox; give the service the right that "
            "the command needs, with `systemctl edit roosterd`"
        )
    # A compiled program runs even if it cannot be read.
    with suppress(PermissionError), program.open("rb") as file:
        if first_line := _FIRST_LINE.match(file.read(_MAX_FIRST_LINE)):
            _check_interpreter(program, os.fsdecode(first_line[1]))
    for script in map(Path, scripts):
        try:
            script.open("rb").close()
        except OSError as error:
            raise files.unreadable(script, error) from None


def _check_interpreter(script: Path, interpreter: str) -> None:
    if interpreter.endswith("\r"):
        raise ConfigError(f"{script}: has the line ends of Windows; save it with those of Unix")
    try:
        _find(interpreter)
    except ConfigError as error:
        raise ConfigError(f"{script}: its first line names {error}") from None


def _find(name: str) -> Path:
    """Returns the program's file. Raises ConfigError unless this process may run it."""
    if found := shutil.which(name):
        return Path(found)
    path = Path(shutil.which(name, os.F_OK) or name)
    if not path.is_absolute():
        raise ConfigError(f"{name}: no such program is found; install it, or give its full path")
    try:
        mode = path.stat().st_mode
    except OSError as error:
        raise files.unreadable(path, error) from None
    if path.is_dir():
        raise ConfigError(f"{path}: is a folder; name a program")
    if not mode & 0o111:
        raise ConfigError(f"{path}: is not executable; run `chmod +x {path}`")
    raise ConfigError(f"{path}: cannot be run: {files.lack_of_rights(path, 'rx')}")
