"""What every command that gives an order shares: asking first, its results, and its exit status."""

import sys
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager, redirect_stdout
from dataclasses import dataclass, field, replace

import typer

from roosterd.cli.follow import Goal, Milestone, follow
from roosterd.cli.json_output import FollowedFields, FollowedMachine, OrderFields
from roosterd.cli.output import complain, print_json, say
from roosterd.control.client import ControlClient
from roosterd.control.replies.machines import HoldReport
from roosterd.control.replies.orders import OrderReply, OrderResults
from roosterd.control.requests import HoldRequest, PowerOffRequest, RetireRequest, SleepRequest
from roosterd.core.enums.service import CommandResult
from roosterd.errors import RequestError, printable
from roosterd.explain.formatting import counted, holder
from roosterd.explain.messages.service import COMMAND_RESULT
from roosterd.inventory.hostlist import fold
from roosterd.inventory.selection import is_plain

_FEW = 5  # So many machines can be named and acted on without a question.


@dataclass
class Outcome:
    """Prints what becomes of an order, and keeps the same for --json."""

    ok: bool = True
    is_dry_run: bool = False
    # The fields of these make up the JSON. A later part replaces the fields of an earlier one.
    parts: list[object] = field(default_factory=list)

    def fail(self, message: str) -> None:
        self.ok = False
        complain(message)

    def keep(self, *parts: object) -> None:
        self.parts += parts

    def keep_results(self, reply: OrderReply) -> None:
        self.keep(OrderResults(reply.results, reply.holds, reply.lifted))

    def accept(self, reply: OrderReply, *wanted: CommandResult) -> None:
        """Keeps and prints the results. One that is not wanted fails the command."""
        self.keep_results(reply)
        if not reply.results:
            say("No machine fits the selection, so there is nothing to do.")
        self.print_results(reply.results, *wanted)

    def print_results(self, results: Mapping[str, CommandResult], *wanted: CommandResult) -> None:
        by_result = defaultdict(list)
        for name, result in results.items():
            by_result[result].append(name)
        for result, names in by_result.items():
            if result not in wanted:
                self.fail(f"{fold(names)}: {COMMAND_RESULT[result].text}")
            elif label := COMMAND_RESULT[result].label:
                say(f"{fold(names)}: {label}")

    def follow(
        self, daemon: ControlClient, reply: OrderReply, names: Collection[str], goal: Goal
    ) -> dict[str, Milestone]:
        """Waits for these machines of an order. One that misses the goal fails the command."""
        ends = follow(daemon, names, goal, reply.after_id)
        if not all(end.succeeded for end in ends.values()):
            self.ok = False
        followed = {
            name: FollowedMachine(ok=bool(end.succeeded), text=end.line)
            for name, end in ends.items()
        }
        self.keep(FollowedFields(followed=followed))
        return ends


@contextmanager
def order(as_json: bool) -> Iterator[Outcome]:
    """Surrounds a command that gives an order, and ends it with its exit status.

    With --json, the lines for people go to standard error, and one object ends the output.
    """
    outcome = Outcome()
    with redirect_stdout(sys.stderr if as_json else sys.stdout):
        yield outcome
    if as_json:
        fields = OrderFields(ok=outcome.ok)
        if outcome.is_dry_run:
            fields["dry_run"] = True
        print_json(fields, *outcome.parts)
    raise typer.Exit(0 if outcome.ok else 1)


def print_holds(lead: str, holds: Mapping[str, Iterable[HoldReport]]) -> None:
    """Prints a line for each hold, with all the machines that have it."""
    alike = defaultdict(list)
    for name, own in holds.items():
        for hold in own:
            alike[f"{holder(hold.by)}: {hold.reason}"].append(name)
    for text, names in alike.items():
        say(f"{fold(names)}: {lead} {text}")


def may_ask(yes: bool) -> bool:
    return not yes and sys.stdin.isatty()


def confirm(question: str) -> None:
    """Ends the command unless its user says yes."""
    if not typer.confirm(printable(question), err=True):
        raise RequestError("nothing was done")


def few_for(patterns: list[str], constraints: list[str] | None) -> int:
    """Returns on how many machines an order may act without a question.

    A group, a glob or a constraint may hold more than its user thinks.
    """
    return _FEW if is_plain(patterns) and not constraints else 1


def machines_text(names: list[str]) -> str:
    return f"{counted(len(names), 'machine')} ({fold(names)})"


@dataclass(frozen=True)
class RiskyOrder:
    """An order that takes machines out of service. It has --dry-run, and asks if they are many."""

    request: HoldRequest | SleepRequest | RetireRequest | PowerOffRequest
    verb: str
    acts: tuple[CommandResult, ...]  # With these results, the order does something to a machine.
    few: int  # With more machines than these, it asks first.
    needless: tuple[CommandResult, ...] = ()  # With these, it does nothing, and that is fine.

    def carry_out(
        self, outcome: Outcome, daemon: ControlClient, yes: bool, dry_run: bool
    ) -> OrderReply | None:
        """Gives the order, and returns its reply. Returns None after a dry run."""
        request = self.request
        if dry_run or may_ask(yes):
            preview = daemon.ask(replace(request, preview=True))
            names = preview.having(*self.acts)
            if dry_run:
                self._print_preview(outcome, preview, names)
                return None
            if len(names) > self.few:
                confirm(f"{self.verb.capitalize()} {machines_text(names)}?")
                # The order goes to exactly the machines that were shown.
                request = replace(request, hosts=list(preview.results))
        reply = daemon.ask(request)
        outcome.accept(reply, *self.acts, *self.needless)
        return reply

    def _print_preview(self, outcome: Outcome, preview: OrderReply, names: list[str]) -> None:
        outcome.keep_results(preview)
        outcome.is_dry_run = True
        say(f"Would {self.verb} {machines_text(names) if names else 'no machine'}.")
        others = {
            name: result for name, result in preview.results.items() if result not in self.acts
        }
        outcome.print_results(others, *self.needless)
