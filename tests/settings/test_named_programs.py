"""The programs that the settings name. tests/deploy has those that only root may run."""

import pytest

from roosterd.settings import named_programs

GROUP = '[[group]]\nname = "rack"\nhosts = "n[1-2]"\nmethods = ["command"]\n'


@pytest.mark.parametrize(
    ("text", "mode", "cause"),
    [
        ("#!/bin/sh\n", 0o644, "is not executable; run `chmod +x "),
        ("#!/bin/sh\r\n", 0o755, "has the line ends of Windows"),
        ("#! /none/python -u\n", 0o755, "its first line names /none/python: cannot be read"),
    ],
)
def test_a_script_that_cannot_start_is_found(site, text, mode, cause):
    script = site.path / "wake"
    script.write_bytes(text.encode())
    script.chmod(mode)
    (problem,) = named_programs.problems(site.load(f'{GROUP}command = "{script} token"'))
    assert problem.startswith(f"group.rack.command: {script}: {cause}")
    assert "token" not in problem.replace(str(script), "")


@pytest.mark.parametrize(
    ("settings", "missing"),
    [
        (f'{GROUP}command = "true {{host}}"', []),
        (f'{GROUP}command = "true"\nstatus_command = "no-such"', ["no-such"]),
        (f'{GROUP}command = "sh /none/wake.sh"', ["/none/wake.sh"]),
        (f'{GROUP}command = "/none/{{host}}"', ["/none/n1", "/none/n2"]),
        ('[events]\nhook = "/none/hook"', ["/none/hook"]),
        ('[wake]\nmethods = ["wol"]\ncommand = "/none/unused"', []),
    ],
)
def test_every_program_in_use_must_exist(site, settings, missing):
    problems = named_programs.problems(site.load(settings))
    assert [problem.split(": ")[1] for problem in problems] == missing


@pytest.mark.slow
def test_a_missing_program_fails_the_check_but_not_a_reload(daemon):
    file = daemon.config_file
    file.write_text(file.read_text().replace('"true"', '"/none/wake"'))
    checked = daemon.cli("config", "check")
    assert (checked.returncode, "/none/wake" in checked.stderr) == (2, True)
    assert "/none/wake" not in daemon.cli("config", "show").stdout
    reloaded = daemon.cli("reload")
    assert (reloaded.returncode, "/none/wake" in reloaded.stderr) == (0, True)
