"""The `roosterd simulate` command."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from roosterd.cli import output
from roosterd.cli.json_output import NotesFields, SimulationFields
from roosterd.cli.options import ConfigOption, JsonOption, seconds
from roosterd.errors import ConfigError
from roosterd.explain.formatting import counted

if TYPE_CHECKING:
    from roosterd.settings.config import Row
    from roosterd.simulation.results import Results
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
    trace: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Replay a log: SWF, or what condor_history prints."),
    ] = None,
    history: Annotated[
        str, typer.Option(metavar="DURATION", help="With --live: replay the pool's last jobs.")
    ] = "",
    compare: Annotated[
        bool, typer.Option("--compare", help="Also try fixed idle times. A replay's --html does.")
    ] = False,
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
    """Try settings on a simulated pool.

    It wakes nothing, and changes nothing.
    """
    from roosterd.simulation import comparison, report, settings
    from roosterd.simulation.experiment import Experiment
    from roosterd.telemetry import logs

    logs.configure("critical", "console")
    script = _read(scenario, live, run_time, seed)
    if html and not html.absolute().parent.is_dir():
        raise ConfigError(f"--html {html}: its directory does not exist; make it first")
    if history and (trace or not live):
        raise ConfigError("--history replays the live pool; give it with --live, and no --trace")
    tried = settings.values_to_try(script.settings, scenario, changes or [])
    looking_back = seconds(history, "--history") if history else 0.0
    experiment = Experiment(
        script,
        config,
        tried,
        from_live_pool=live,
        trace_file=trace,
        history=looking_back,
        exact=exact,
    )
    idle_times = []
    if compare or experiment.is_replay:
        idle_times.append(comparison.ALWAYS_ON)
    if compare or (html and experiment.is_replay):
        idle_times += comparison.IDLE_TIMES
    with (
        comparison.running(experiment.run_with_idle_time, idle_times) as others,
        _progress() as show,
    ):
        finished = experiment.run(lambda share: show("Simulating", share))
        show("Comparing", None)
        alternatives = list(others)

    rows: list[Row] = [
        row._replace(source=tried[row.key].source) if row.key in tried else row
        for row in experiment.config.rows()
        if row.source != "default" and row.key.startswith(_RELEVANT_SECTIONS)
    ]
    results = finished.results
    name = Path(scenario).stem or "the live pool"
    machines = counted(results.machines, "machine")
    notes = experiment.notes
    about = [
        *experiment.about,
        f"{machines} for {report.rounded_duration(results.duration)}, seed {script.seed}.",
    ]
    for note in notes:
        output.complain(note, "yellow")
    if as_json:
        simulated = SimulationFields(
            scenario=name,
            seed=script.seed,
            settings={row.key: row.value for row in rows},
            comparison=[
                {"name": other.name, "sleep_after": other.sleep_after, **_fields(other.results)}
                for other in alternatives
            ],
        )
        output.print_json(simulated, _fields(results), NotesFields(notes=notes))
    else:
        _print(about, rows, report.lines(results))
        if alternatives:
            output.say("")
            if sizes := report.by_size(results, alternatives[0].results):
                output.print_table(report.SIZE_HEADERS, sizes)
                output.say("")
            output.print_table(report.COMPARISON_HEADERS, report.comparison(results, alternatives))
            output.say(report.verdict(results, alternatives[0].results))
    if html:
        title = f"Simulation of {name}"
        _write(html, report.html(title, [*about, *notes], finished, rows, alternatives))


def _fields(results: "Results") -> dict[str, object]:
    return {**asdict(results), "wait": results.wait._asdict() if results.wait else None}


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
def _progress() -> Iterator[Callable[[str, float | None], None]]:
    from rich.progress import Progress

    with Progress(console=output.err, transient=True, disable=not output.err.is_terminal) as bar:
        task = bar.add_task("Simulating", total=1)
        yield lambda doing, share: bar.update(task, description=doing, completed=share)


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
