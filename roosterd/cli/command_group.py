"""How `--help` lists commands: under the heading of their task, each with its whole summary."""

from typing import Any

from typer.core import TyperGroup


class CommandGroup(TyperGroup):
    """A command that has commands below it.

    A command's summary is the first paragraph of its docstring. Its heading is its
    `rich_help_panel`, which typer itself shows only with rich, and rich is slow to load.
    """

    def __init__(self, **attributes: Any) -> None:
        super().__init__(**attributes)
        # Typer cuts the summaries that it makes itself, and leaves those that it is given whole.
        for command in self.commands.values():
            first_paragraph = (command.help or "").partition("\n\n")[0]
            command.short_help = " ".join(first_paragraph.split())

    def by_heading(self) -> dict[str, dict[str, Any]]:
        """Returns the commands by their names, under each heading."""
        headings: dict[str, dict[str, Any]] = {}
        for name, command in self.commands.items():
            heading = getattr(command, "rich_help_panel", None) or "Commands"
            headings.setdefault(heading, {})[name] = command
        return headings

    def format_commands(self, ctx: Any, formatter: Any) -> None:
        width = max(map(len, self.commands))
        for heading, commands in self.by_heading().items():
            with formatter.section(heading):
                formatter.write_dl(
                    [(name.ljust(width), command.short_help) for name, command in commands.items()]
                )
