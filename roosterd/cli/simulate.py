"""The `roosterd simulate` command."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from roosterd.cli import output
from roosterd.cli.options import ConfigOption, JsonOption
from roosterd.errors import ConfigError
from roosterd.explain.formatting import counted

if TYPE_CHECKING:
    from roosterd.settings.config import Row
    from roosterd.simulation.scenario import Scenario

_RELEVANT_SECTIONS = ("negotiation.", "pool.", "rooster.", "wake.", "breaker.", "sleep.")


def simulate(
    scenario: Annotated[
        str, typer.Argument(help="A TOML file, or the name of a shipped one.", show_default=False)
    ] = "",
    live: Annotated[
        bool, typer.Option("--live", help="Start from the live pool's machines and jobs.")
    ] = False,
    run_time: Annotated[
        str,
        typer.Option(metavar="DURATION", help="How long the live pool's jobs run. Default: 1h."),
    ] = "",
    changes: Annotated[
        list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="A setting to try.")
    ] = None,
    seed: Annotated[int | None, typer.Option(metavar="N", help="For other random times.")] = None,
    exact: Annotated[
        bool, typer.Option("--exact", help="Run every cycle, however large the pool.")
    ] = False,
    html: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Also write a report with charts.")
    ] = None,
    as_json: JsonOption = False,
    config: ConfigOption = None,
) -> None:
    """Try settings on a simulated pool. Wakes nothing, and changes nothing."""
    from roosterd.simulation import report, scenario_runner, settings
    from roosterd.telemetry import logs

    logs.configure("critical", "console")
    script = _read(scenario, live, run_time, seed)
    if html and not html.absolute().parent.is_dir():
        raise ConfigError(f"--html {html}: its directory does not exist; make it first")
    tried = settings.trial_values(script.settings, scenario, changes or [])
    loaded, pool = settings.load_with(config, tried, {}), scenario_runner.build_pool(script)
    about, notes = [script.description] * bool(script.description), []
    if live:
        import asyncio

        from roosterd.simulation.live import capture, populate

        taken = asyncio.run(capture(config))
        notes = populate(pool, taken, script.live)
        if taken.overrides:
            loaded = settings.load_with(config, tried, taken.overrides)
        times = " to ".join(dict.fromkeys(map(report.span, script.live.run_time)))
        about.append(f"From the live pool, with its jobs taken to run for {times}.")
    step = 0.0 if exact else scenario_runner.coarse_step(len(pool.nodes), script.duration, loaded)
    if step:
        notes.append(
            f"For speed, roosterd acts only every {step:g}s here; --exact runs every cycle."
        )
    with _progress() as progress:
        finished = scenario_runner.run(pool, loaded, script.duration, step, progress)

    rows: list[Row] = [
        row._replace(source=tried[row.key].source) if row.key in tried else row
        for row in loaded.rows()
        if row.source != "default" and row.key.startswith(_RELEVANT_SECTIONS)
    ]
    results, name = finished.results, Path(scenario).stem or "the live pool"
    machines = counted(results.machines, "machine")
    about.append(f"{machines} for {report.span(results.duration)}, seed {script.seed}.")
    for note in notes:
        output.complain(note, "yellow")
    if as_json:
        wait = results.wait._asdict() if results.wait else None
        given = {"settings": {row.key: row.value for row in rows}, "notes": notes}
        output.print_json(
            {"scenario": name, "seed": script.seed, **asdict(results), "wait": wait, **given}
        )
    else:
        _print(about, rows, report.lines(results))
    if html:
        _write(html, report.html(f"Simulation of {name}", [*about, *notes], finished, rows))


def _read(name: str, live: bool, run_time: str, seed: int | None) -> "Scenario":
    from roosterd.simulation import scenario

    if not (name or live):
        raise ConfigError(
            f"name a scenario file, --live, or one of: {', '.join(scenario.shipped())}"
        )
    script = scenario.read(scenario.find(name)) if name else scenario.Scenario.model_validate({})
    if not (live or script.machines):
        raise ConfigError(f"{name}: has no machines; add a [[machines]] table, or use --live")
    if run_time and not live:
        raise ConfigError("--run-time is for --live; in a scenario, set run_time in [[jobs]]")
    if run_time:
        try:
            assumed = script.live.model_copy(update={"run_time": scenario.spread(run_time)})
        except ValueError as error:
            raise ConfigError(f"--run-time: {error}") from None
        script = script.model_copy(update={"live": assumed})
    return script if seed is None else script.model_copy(update={"seed": seed})


@contextmanager
def _progress() -> Iterator[Callable[[float], None]]:
    from rich.progress import Progress

    with Progress(console=output.err, transient=True, disable=not output.err.is_terminal) as bar:
        task = bar.add_task("Simulating", total=1)
        yield lambda share: bar.update(task, completed=share)


def _print(about: list[str], settings: "list[Row]", results: list[tuple[str, str]]) -> None:
    for line in about:
        output.say(line)
    for row in settings:
        output.say(f"{row.key} = {row.value}  ({row.source})", "dim")
    output.say("")
    for label, value in results:
        output.out.print(output.text(f"{label:15}", "bold") + output.text(value), soft_wrap=True)


def _write(file: Path, content: str) -> None:
    try:
        file.write_text(content, encoding="utf-8")
    except OSError as error:
        output.complain(f"roosterd: cannot write {file}: {error.strerror}; name another file")
        raise typer.Exit(1) from None
