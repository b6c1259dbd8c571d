"""Writes the man pages and the shell completion under the given folder, from the program itself."""

import gzip
import re
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import typer

from roosterd.cli.app import app
from roosterd.settings import reference


def commands(command: Any, path: str = "") -> Iterator[tuple[str, Any]]:
    """Yields the command and all below it, each with its words after `roosterd`."""
    yield path, command
    for name, inner in getattr(command, "commands", {}).items():
        yield from commands(inner, f"{path} {name}".strip())


def options(command: Any) -> list[Any]:
    return [param for param in command.params if param.param_type_name == "option"]


def roff(text: str) -> str:
    """Turns Markdown into one line of text for a man page."""
    plain = re.sub(r"\[([^]]+)\]\([^)]+\)", r"\1", " ".join(text.split())).replace("`", "")
    return "\\&" + plain.replace("\\", "\\e").replace("-", "\\-")


def argument_name(argument: Any) -> str:
    return argument.metavar or argument.name.upper()


def flags(option: Any) -> list[str]:
    return [*option.opts, *option.secondary_opts]


def command_entry(path: str, command: Any) -> Iterator[str]:
    arguments = [param for param in command.params if param not in options(command)]
    names = " ".join(map(argument_name, arguments))
    yield f".SS {roff(f'roosterd {path} {names}')}\n{roff(command.help)}"
    for param in command.params:
        if param.help:
            label = argument_name(param) if param in arguments else ", ".join(flags(param))
            is_flag = getattr(param, "is_flag", True)
            value = "" if is_flag else f" {param.metavar or 'VALUE'}"
            yield f".TP\n.B {roff(label + value)}\n{roff(param.help)}"


def command_page(top: Any) -> Iterator[str]:
    yield f".TH ROOSTERD 1\n.SH NAME\nroosterd \\- {roff(top.help)}"
    yield ".SH SYNOPSIS\nroosterd COMMAND [ARGUMENTS] [OPTIONS]"
    for heading, members in top.by_heading().items():
        yield f".SH {roff(heading.upper())}"
        for name, member in members.items():
            for path, command in commands(member, name):
                yield from command_entry(path, command)
    yield ".SH EXIT STATUS\n0 for done, 1 for failed, and 2 for wrong usage or configuration."
    yield ".SH SEE ALSO\nroosterd.toml(5), and the manual in /usr/share/doc/roosterd."


def settings_page() -> Iterator[str]:
    yield ".TH ROOSTERD.TOML 5\n.SH NAME\nroosterd.toml \\- the settings of roosterd"
    yield ".SH DESCRIPTION\nEvery key of /etc/roosterd/roosterd.toml is optional."
    _introduction, _, tables = reference.markdown().partition("| Key |")
    for line in tables.splitlines()[1:]:
        if line.startswith("## "):
            yield f".SH {roff(line[3:])}"
        elif line.startswith("| `"):
            yield setting_entry(line)
        elif line and not line.startswith("|"):
            yield roff(line)


def setting_entry(row: str) -> str:
    """Turns a row of the reference page into an entry of the man page."""
    key, default, _range, change, meaning = row[1:-1].split("|", 4)
    setting = f"{key} = {default}" if default.strip() else key
    if change.strip() == "restart":
        meaning += " A change needs a restart."
    return f".TP\n.B {roff(setting)}\n{roff(meaning)}"


def bash_completion(top: Any) -> Iterator[str]:
    yield '_roosterd() {\n    local words\n    case "${COMP_WORDS[*]:1:COMP_CWORD-1} " in'
    # The first pattern that fits wins, so a subcommand must come before its parent.
    for path, command in sorted(commands(top), key=lambda pair: -len(pair[0])):
        every_flag = [flag for option in options(command) for flag in flags(option)]
        long_flags = [flag for flag in every_flag if flag.startswith("--")]
        words = " ".join([*getattr(command, "commands", {}), *long_flags, "--help"])
        pattern = f"{path!r}[[:space:]]*" if path else "*"
        yield f'    {pattern}) words="{words}" ;;'
    yield '    esac\n    COMPREPLY=($(compgen -W "$words" -- "${COMP_WORDS[COMP_CWORD]}"))\n}'
    yield "complete -o default -F _roosterd roosterd"


def main(share: Path) -> None:
    top = typer.main.get_command(app)
    for name, lines in {
        "man/man1/roosterd.1.gz": command_page(top),
        "man/man5/roosterd.toml.5.gz": settings_page(),
        "bash-completion/completions/roosterd": bash_completion(top),
    }.items():
        content = "".join(f"{line}\n" for line in lines).encode()
        (share / name).parent.mkdir(parents=True, exist_ok=True)
        (share / name).write_bytes(gzip.compress(content, mtime=0) if ".gz" in name else content)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
