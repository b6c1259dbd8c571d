"""The command line: which commands there are, and how an error ends one.

A command is a function in `commands/`, which is listed below. docs/development/architecture.md has
the steps for a new one.
"""

import sys
from typing import Annotated

import typer

from roosterd.cli.commands import (
    cap,
    config,
    demo,
    doctor,
    drain,
    init,
    inventory,
    maintain,
    outage,
    pause,
    plan,
    release,
    report,
    retire,
    run,
    simulate,
    status,
    timeline,
    wake,
    why,
)
from roosterd.cli.output import complain, say
from roosterd.control.requests import RELEASE
from roosterd.errors import RoosterdError

app = typer.Typer(
    no_args_is_help=True,
    add_completion=False,
    context_settings={"max_content_width": 120},
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
app.command()(init.init)
app.command()(run.run)
app.command()(demo.demo)
app.command()(status.status)
app.command()(plan.plan)
app.command()(wake.wake)
app.command()(release.release)
app.command()(drain.drain)
app.command()(drain.sleep)
app.command()(maintain.maintain)
app.command()(outage.outage)
app.command()(cap.cap)
app.command()(retire.retire)
app.command()(pause.pause)
app.command()(pause.resume)
app.command()(config.reload)
app.add_typer(config.app, name="config")
app.command()(doctor.doctor)
app.command()(inventory.inventory)
app.command()(simulate.simulate)
app.command()(why.why)
app.command()(timeline.timeline)
app.command()(report.report)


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
