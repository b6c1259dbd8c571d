"""What every command that gives an order shares: asking first, its results, and its exit status."""

import sys
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, redirect_stdout
from dataclasses import dataclass, field
from typing import Any

import typer

from roosterd.cli import follow_machines
from roosterd.cli.output import complain, print_json, say
from roosterd.control.client import ControlClient
from roosterd.control.replies import HoldReport, OrderReply
from roosterd.core.enums.service import CommandResult
from roosterd.errors import RequestError, printable
from roosterd.explain.formatting import counted, holder
from roosterd.explain.messages import COMMAND_RESULT
from roosterd.inventory.hostlist import fold
from roosterd.inventory.selection import is_plain

_FEW = 5  # So many machines can be named and acted on without a question.


@dataclass
class Outcome:
    """Prints what becomes of an order, and keeps the same for --json."""

    ok: bool = True
    fields: dict[str, Any] = field(default_factory=dict)

    def fail(self, message: str) -> None:
        self.ok = False
        complain(message)

    def accept(self, reply: OrderReply, *wanted: CommandResult) -> None:
        """A result that is not wanted fails the command."""
        self.keep(reply)
        if not reply["results"]:
            say("No machine fits the selection, so there is nothing to do.")
        self.print_results(reply["results"], *wanted)

    def keep(self, reply: OrderReply) -> None:
        given: Mapping[str, Any] = reply
        for key in ("results", "holds", "lifted"):
            self.fields.setdefault(key, {}).update(given[key])

    def print_results(self, results: Mapping[str, CommandResult], *wanted: CommandResult) -> None:
        by_result = defaultdict(list)
        for name, result in results.items():
            by_result[result].append(name)
        for result, names in by_result.items():
            if result not in wanted:
                self.fail(f"{fold(names)}: {COMMAND_RESULT[result].text}")
            elif label := COMMAND_RESULT[result].label:
                say(f"{fold(names)}: {label}")

    def follow(self, daemon: ControlClient, names: list[str], goal: follow_machines.Goal) -> None:
        self.reached(follow_machines.follow(daemon, names, goal))

    def reached(self, ends: Mapping[str, follow_machines.Milestone]) -> None:
        self.ok &= all(end.succeeded for end in ends.values())
        self.fields["followed"] = {
            name: {"ok": end.succeeded, "text": end.line} for name, end in ends.items()
        }


@contextmanager
def order(as_json: bool) -> Iterator[Outcome]:
    """With --json, the lines for people go to standard error, and one object ends the output."""
    outcome = Outcome()
    with redirect_stdout(sys.stderr if as_json else sys.stdout):
        yield outcome
    if as_json:
        print_json({"ok": outcome.ok, **outcome.fields})
    raise typer.Exit(0 if outcome.ok else 1)


def having(reply: OrderReply, *wanted: CommandResult) -> list[str]:
    return [name for name, result in reply["results"].items() if result in wanted]


def print_holds(lead: str, holds: Mapping[str, Iterable[HoldReport]]) -> None:
    alike = defaultdict(list)
    for name, own in holds.items():
        for hold in own:
            alike[f"{holder(hold['by'])}: {hold['reason']}"].append(name)
    for text, names in alike.items():
        say(f"{fold(names)}: {lead} {text}")


def may_ask(yes: bool) -> bool:
    return not yes and sys.stdin.isatty()


def confirm(question: str) -> None:
    if not typer.confirm(printable(question), err=True):
        raise RequestError("nothing was done")


def is_many(patterns: list[str], names: list[str]) -> bool:
    """A group or a glob may hold more than its user thinks, so two machines are many there."""
    return len(names) > (_FEW if is_plain(patterns) else 1)


def machines_text(names: list[str]) -> str:
    return f"{counted(len(names), 'machine')} ({fold(names)})"


@dataclass(frozen=True)
class RiskyOrder:
    """An order that takes machines out of service. It has --dry-run, and asks if they are many."""

    give: Callable[[list[str], bool], OrderReply]  # The flag asks for a preview.
    verb: str
    acts: tuple[CommandResult, ...]
    needless: tuple[CommandResult, ...] = ()

    def carry_out(
        self, outcome: Outcome, patterns: list[str], yes: bool, dry_run: bool
    ) -> OrderReply | None:
        """Returns None after a dry run. The order goes to exactly the machines that were shown."""
        if dry_run or may_ask(yes):
            preview = self.give(patterns, True)
            names = having(preview, *self.acts)
            if dry_run:
                self._print_preview(outcome, preview, names)
                return None
            if is_many(patterns, names):
                confirm(f"{self.verb.capitalize()} {machines_text(names)}?")
                patterns = list(preview["results"])
        reply = self.give(patterns, False)
        outcome.accept(reply, *self.acts, *self.needless)
        return reply

    def _print_preview(self, outcome: Outcome, preview: OrderReply, names: list[str]) -> None:
        outcome.keep(preview)
        outcome.fields["dry_run"] = True
        say(f"Would {self.verb} {machines_text(names) if names else 'no machine'}.")
        others = {n: result for n, result in preview["results"].items() if result not in self.acts}
        outcome.print_results(others, *self.needless)
