"""`roosterd config` and `roosterd reload`."""

from contextlib import aclosing
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from roosterd.cli import output
from roosterd.cli.command_group import CommandGroup
from roosterd.cli.connection import daemon, daemon_or_database
from roosterd.cli.json_output import ConfigCheckFields
from roosterd.cli.options import ConfigOption, JsonOption
from roosterd.cli.output import say
from roosterd.control.replies.settings import ChangesReply, ConfigCheckReply, SettingReport
from roosterd.control.requests import ConfigRequest, ReloadRequest, SetRequest, UnsetRequest
from roosterd.errors import ConfigError, RequestError
from roosterd.explain.formatting import counted, moment
from roosterd.files import MISSING
from roosterd.settings import load

if TYPE_CHECKING:
    from roosterd.settings.config import Config

app = typer.Typer(
    cls=CommandGroup, help="Check, show and change the settings.", no_args_is_help=True
)
KeyArgument = Annotated[str, typer.Argument(help="Such as rooster.max_unhibernate.")]


@app.callback()
def _config(context: typer.Context, config: ConfigOption = None) -> None:
    if config and context.invoked_subcommand:  # --config may stand before the subcommand too.
        context.default_map = {context.invoked_subcommand: {"config": config}}


def reload(config: ConfigOption = None) -> None:
    """Reread the settings, and all that they name.

    That is the inventory, secrets and HTCondor's configuration too: all or nothing.
    """
    _print_changes(daemon(config).ask(ReloadRequest()))


@app.command()
def check(
    as_json: JsonOption = False,
    in_the_unit: Annotated[bool, typer.Option("--as-the-service", hidden=True)] = False,
    config: ConfigOption = None,
) -> None:
    """Read everything as a reload would, and report every mistake.

    For root, it also finds each file and program that the service could not use.
    """
    if in_the_unit:
        _answer_from_the_unit(config)
        return
    try:
        loaded, service = _check(config)
    except ConfigError as error:
        if as_json:
            output.print_json(ConfigCheckFields(ok=False, problems=list(error.problems)))
        raise
    for note in loaded.inventory.notes:
        output.complain(note, "yellow")
    if as_json:
        output.print_json(ConfigCheckFields(ok=True, problems=[]))
    else:
        hosts = counted(len(loaded.inventory.names), "host")
        say(f"{loaded.file or 'No file'}: the settings are valid, and name {hosts}.")
    _warn(service.warnings if service else [])


def _check(path: Path | None) -> tuple["Config", ConfigCheckReply | None]:
    """Returns the settings and the service's word on them, or raises all their problems."""
    import asyncio

    from roosterd.doctor import as_the_service
    from roosterd.settings import named_programs

    service = None
    try:
        service = as_the_service.check(path)
    except RequestError as error:
        _warn([f"only root's own rights are checked, since {error}"])
    problems = service.problems if service else []
    try:
        loaded = load.load(path)
        problems += asyncio.run(_shared_bmcs(loaded))
    except ConfigError as error:
        # The service knows best which files are missing, since it may have them as credentials.
        problems += (each for each in error.problems if not (service and MISSING in each))
        if problems:
            raise ConfigError(*problems) from None
        loaded = load.load(path, secrets=False)
    if not service:
        problems += named_programs.problems(loaded)
    problems += loaded.caps_without_watts()
    if problems:
        raise ConfigError(*problems)
    return loaded, service


def _answer_from_the_unit(path: Path | None) -> None:
    """Prints the reply for a `config check` that has started this one in a copy of the unit."""
    from roosterd.settings import service_check

    file = str(path or load.DEFAULT_FILE)
    output.print_json(ConfigCheckReply(file, *service_check.check(path, {})))


async def _shared_bmcs(config: "Config") -> list[str]:
    """Returns a problem for each machine whose BMC is another's too.

    Only BMCs whose names lead to one address are logged in to, in case that is a proxy's.
    """
    from roosterd.power.dispatcher import PowerDispatcher

    hosts = config.inventory.listed()
    async with aclosing(PowerDispatcher()) as power:
        power.owners.follow(hosts)
        shared = await power.owners.all_shared({})
    return [f"{hosts[n].sources[-1]}: {n}: {why}; give each its own" for n, why in shared.items()]


@app.command()
def show(as_json: JsonOption = False, config: ConfigOption = None) -> None:
    """Show each setting and where it comes from.

    Those are the running daemon's, if there is one.
    """
    report = daemon_or_database(config).ask(ConfigRequest())
    if as_json:
        output.print_json(report)
        return
    rows = [(setting.key, setting.value, _source(setting)) for setting in report.settings]
    output.print_table(("KEY", "VALUE", "SOURCE"), rows)


def _source(setting: SettingReport) -> str:
    if isinstance(setting.set_at, float):
        return f"set by {setting.set_by} at {moment(setting.set_at)}"
    return setting.source


@app.command("set", context_settings={"ignore_unknown_options": True})  # A value may be negative.
def set_(key: KeyArgument, value: str, config: ConfigOption = None) -> None:
    """Change a setting in the running daemon.

    The change beats the file, and lasts until `unset`.
    """
    _print_changes(daemon(config).ask(SetRequest(key, value)))


@app.command()
def unset(key: KeyArgument, config: ConfigOption = None) -> None:
    """Take back a `set`."""
    _print_changes(daemon_or_database(config).ask(UnsetRequest(key)))


@app.command()
def files(
    directory: Annotated[Path, typer.Argument(metavar="DIR", help="Made if missing.")],
    force: Annotated[bool, typer.Option("--force", help="Replace files that differ.")] = False,
    config: ConfigOption = None,
) -> None:
    """Write the shipped units, drop-ins, examples and relay under DIR."""
    from roosterd.install import shipped

    kept = []
    try:
        for name, content in shipped.files().items():
            target = directory / name
            if target.exists() and target.read_bytes() == content:
                say(f"unchanged  {target}")
            elif target.exists() and not force:
                kept.append(target)
                say(f"kept       {target}", "yellow")
            else:
                target.parent.mkdir(parents=True, exist_ok=True)
                target.write_bytes(content)
                say(f"wrote      {target}")
    except OSError as error:
        place = error.filename or directory
        raise RequestError(f"cannot write {place}: {error.strerror}; choose another DIR") from None
    if kept:
        raise RequestError(
            f"kept {counted(len(kept), 'changed file')}; --force puts the shipped one in its place"
        )


def _print_changes(reply: ChangesReply) -> None:
    for change in reply.changes:
        later = " (needs a restart)" if change.needs_restart else ""
        say(f"{change.key}: {change.old} -> {change.new}{later}")
    if not reply.changes:
        say("Done. No value in force has changed.")
    _warn(reply.warnings)


def _warn(warnings: list[str]) -> None:
    for warning in warnings:
        output.complain(f"roosterd: warning: {warning}")
