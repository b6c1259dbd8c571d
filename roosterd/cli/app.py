"""The command line: which commands there are, and how an error ends one.

A command is a function in `commands/`, which is listed below. docs/development/architecture.md has
the steps for a new one.
"""

import sys
from typing import Annotated

import typer

from roosterd.cli.command_group import CommandGroup
from roosterd.cli.commands import (
    cap,
    config,
    demo,
    doctor,
    init,
    inventory,
    pause,
    plan,
    power,
    report,
    run,
    simulate,
    status,
    timeline,
    wake,
    why,
)
from roosterd.cli.commands.service import drain, maintain, outage, release, retire
from roosterd.cli.output import complain, say
from roosterd.control.requests import RELEASE
from roosterd.errors import RoosterdError

app = typer.Typer(
    cls=CommandGroup,
    no_args_is_help=True,
    add_completion=False,
    epilog="`roosterd COMMAND --help` has the options of a command.",
    context_settings={"max_content_width": 120},
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

# These are the tasks by which `--help` and the man page list the commands.
START = "Getting started"
WATCH = "Seeing what happens, and why"
SWITCH = "Switching machines"
SERVICE = "Taking machines out of service"
STEER = "Steering the daemon"
FORESEE = "Checking and trying settings"

app.command(rich_help_panel=START)(demo.demo)
app.command(rich_help_panel=START)(init.init)
app.command(rich_help_panel=START)(doctor.doctor)

app.command(rich_help_panel=WATCH)(status.status)
app.command(rich_help_panel=WATCH)(why.why)
app.command(rich_help_panel=WATCH)(plan.plan)
app.command(rich_help_panel=WATCH)(timeline.timeline)
app.command(rich_help_panel=WATCH)(report.report)

app.command(rich_help_panel=SWITCH)(wake.wake)
app.command(rich_help_panel=SWITCH)(drain.sleep)
app.add_typer(power.app, name="power", rich_help_panel=SWITCH)
app.command(rich_help_panel=SWITCH)(cap.cap)

app.command(rich_help_panel=SERVICE)(drain.drain)
app.command(rich_help_panel=SERVICE)(release.release)
app.command(rich_help_panel=SERVICE)(maintain.maintain)
app.command(rich_help_panel=SERVICE)(outage.outage)
app.command(rich_help_panel=SERVICE)(retire.retire)

app.command(rich_help_panel=STEER)(run.run)
app.command(rich_help_panel=STEER)(pause.pause)
app.command(rich_help_panel=STEER)(pause.resume)
app.command(rich_help_panel=STEER)(config.reload)

app.command(rich_help_panel=FORESEE)(inventory.inventory)
app.command(rich_help_panel=FORESEE)(simulate.simulate)
app.add_typer(config.app, name="config", rich_help_panel=FORESEE)


def _print_version(wanted: bool) -> None:
    if wanted:
        say(f"roosterd {RELEASE}")
        raise typer.Exit


@app.callback()
def _roosterd(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    """Wakes the HTCondor machines that idle jobs need, and says why."""


def main() -> None:
    try:
        app(prog_name="roosterd")
    except RoosterdError as error:
        complain(f"roosterd: {error}")
        sys.exit(error.status)
