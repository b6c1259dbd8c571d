"""Prints docs/reference/settings.md, from the settings' declarations."""

import ast
from collections.abc import Iterator, Mapping
from itertools import pairwise
from pathlib import Path
from string import Template

from roosterd.core.enums.power import Method, SleepMethod
from roosterd.core.setting_declaration import REQUIRED
from roosterd.settings.condor_knobs import KNOBS
from roosterd.settings.keys import ARRAYS, SECTIONS, TABLES, heading, shown

_INTRODUCTION = """\
# Settings

<!-- Generated: python -m roosterd.settings.reference > docs/reference/settings.md -->

Every key is optional, and so is the file. It is `--config FILE`, else `$ROOSTERD_CONFIG`, else
`/etc/roosterd/roosterd.toml`. `roosterd config show` gives each value with its source.

| Source, strongest first | Example |
|---|---|
| `roosterd config set`, for keys marked Live | `roosterd config set wake.timeout 20m` |
| A variable | `ROOSTERD_WAKE__TIMEOUT=20m` or `ROOSTERD_WAKE_TIMEOUT=20m` |
| The file | `timeout = "20m"` under `[wake]` |
| HTCondor's configuration, for the knobs below | `ROOSTER_INTERVAL = 5*60` |

- Durations are seconds, or text such as `"15s"`, `"5m"`, `"1h30m"` and `"2d"`.
- A relative path starts at the file's directory; in a variable, at the working directory. A
  relative `*_file` is first looked for among systemd's credentials (`LoadCredential`).
- In a variable, a list is `wol,ipmi` or JSON. A command is a list, or text split with no shell.
- An unknown key or `ROOSTERD_*` variable is an error.
- Files are UTF-8 and at most 16 MiB. A secret is one line of at most 4,096 bytes.
- [Inventory](inventory.md) covers groups, templates and inventory files.

## Top of the file
"""


def _helps() -> Iterator[tuple[str, str]]:
    """Yields each key with the docstring under its declaration, which only the source has."""
    choices = {
        "methods": ", ".join(Method),
        "sleep_methods": " or ".join(", ".join(SleepMethod).rsplit(", ", 1)),
    }
    modules = (ast.parse(path.read_text()) for path in Path(__file__).parents[1].rglob("*.py"))
    classes = (node for module in modules for node in module.body if isinstance(node, ast.ClassDef))
    for pair in (pair for each in classes for pair in pairwise(each.body)):
        match pair:
            case (
                ast.AnnAssign(value=ast.Call(args=[ast.Constant(str(key)), _])),
                ast.Expr(ast.Constant(str(text))),
            ):
                yield key, Template(" ".join(text.split())).safe_substitute(choices)


def _table(table: str, helps: Mapping[str, str]) -> Iterator[str]:
    yield "| Key | Default | Range | Live | Meaning |\n|---|---|---|---|---|"
    for name, setting in TABLES[table].items():
        if table in ARRAYS and setting.table == "wake":
            continue
        text = shown(setting.default, setting)
        default = "required" if setting.default is REQUIRED else text.strip("[]") and f"`{text}`"
        if knob := KNOBS.get(setting.key):
            default = f"`{knob}`, else {default}" if default else f"`{knob}`"
        bounds = {"above": setting.gt, "from": setting.ge, "up to": setting.le}
        span = [f"{word} {shown(float(n), setting)}" for word, n in bounds.items() if n is not None]
        live = "yes" if setting.live and table not in ARRAYS else ""
        yield f"| `{name}` | {default} | {' '.join(span)} | {live} | {helps[setting.key]} |"


def markdown() -> str:
    helps = dict(_helps())
    lines = [_INTRODUCTION, *_table("", helps)]
    for table, description in (SECTIONS | ARRAYS).items():
        lines += [f"\n## `{heading(table)}`\n\n{description}\n", *_table(table, helps)]
    return "\n".join(lines) + "\n"


if __name__ == "__main__":
    print(markdown(), end="")
