"""`--help`, the man page and the completion, for every command that there is."""

import gzip
import subprocess
import sys

import pytest
import typer
from typer.testing import CliRunner

from roosterd.cli.app import app
from tests.deploy.install_page import CHECKOUT

TOP = typer.main.get_command(app)


def walk(command, path=()):
    yield path, command
    for name, inner in getattr(command, "commands", {}).items():
        yield from walk(inner, (*path, name))


COMMANDS = dict(walk(TOP))
BELOW_THE_TOP = [path for path in COMMANDS if path]


def help_of(path):
    return CliRunner().invoke(app, [*path, "--help"], terminal_width=78).output


def one_line(text):
    return " ".join(text.split())


def summary(path):
    return one_line(COMMANDS[path].help.partition("\n\n")[0])


@pytest.mark.parametrize("path", BELOW_THE_TOP, ids=" ".join)
def test_no_summary_is_cut(path):
    assert summary(path).endswith(".")
    assert f" {path[-1]} {summary(path)}" in one_line(help_of(path[:-1]))
    assert one_line(COMMANDS[path].help) in one_line(help_of(path))


@pytest.mark.parametrize("path", COMMANDS, ids=" ".join)
def test_the_help_fits_80_columns(path):
    assert max(map(len, help_of(path).splitlines())) <= 80


def test_every_command_is_listed_under_a_task():
    assert "Commands:" not in help_of(())
    switching = help_of(()).partition("Switching machines:\n")[2].partition("\n\n")[0]
    assert "  wake " in switching
    assert "  status " not in switching


@pytest.fixture(scope="module")
def share(tmp_path_factory):
    folder = tmp_path_factory.mktemp("share")
    subprocess.run([sys.executable, CHECKOUT / "packages/help_files.py", folder], check=True)
    return folder


@pytest.mark.slow
def test_the_man_page_has_every_command_whole_under_its_task(share):
    page = gzip.decompress((share / "man/man1/roosterd.1.gz").read_bytes()).decode()
    sections = page.replace("\\&", "").replace("\\-", "-").split(".SH ")
    by_heading = dict(section.split("\n", 1) for section in sections)
    for path in BELOW_THE_TOP:
        section = by_heading[COMMANDS[path[:1]].rich_help_panel.upper()]
        assert f".SS roosterd {' '.join(path)}" in section
        assert one_line(COMMANDS[path].help).replace("`", "") in section


@pytest.mark.slow
@pytest.mark.parametrize(
    ("typed", "offered"),
    [("''", list(TOP.commands)), ("config ch", ["check"]), ("outage --no", ["--no-evict"])],
)
def test_the_completion_offers_commands_and_flags(share, typed, offered):
    script = f"""
    . {share}/bash-completion/completions/roosterd
    COMP_WORDS=(roosterd {typed}) COMP_CWORD={len(typed.split())}
    _roosterd; echo "${{COMPREPLY[@]}}"
    """
    words = subprocess.check_output(["bash", "-c", script], text=True).split()
    assert [word for word in words if word not in ("--version", "--help")] == offered
