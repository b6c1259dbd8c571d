"""Prints docs/reference/settings.md, from the settings' declarations."""

import ast
from collections.abc import Iterator, Mapping
from itertools import pairwise
from pathlib import Path
from string import Template

from roosterd.core.enums.power import Method, SleepMethod
from roosterd.core.setting_declaration import REQUIRED, Setting
from roosterd.settings.condor_knobs import KNOBS
from roosterd.settings.keys import ARRAYS, NEEDS_RESTART, SECTIONS, TABLES, heading, shown

_INTRODUCTION = """\
# Settings

<!-- Generated: python -m roosterd.settings.reference > docs/reference/settings.md -->

Every key is optional, and so is the file. It is `--config FILE`, else `$ROOSTERD_CONFIG`, else
`/etc/roosterd/roosterd.toml`. `roosterd config show` gives each value with its source.

| Source, strongest first | Example |
|---|---|
| `roosterd config set`, for keys marked `set` | `roosterd config set wake.timeout 20m` |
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

The column Change says what it takes to change a key while roosterd runs.

| Change | What it takes |
|---|---|
| `set` | `roosterd config set`, or an edit of the file and a reload |
| reload | An edit of the file, and `roosterd reload` or SIGHUP |
| restart | An edit of the file, and a restart. A reload only reports the new value. |

A reload also rereads the inventory files, the `*_file` files and HTCondor's `ROOSTER_*` knobs. A
restart is needed for a changed variable, for a changed systemd credential, and for a `HAD_LIST`
that is set or unset while `pool.follow_negotiator` is `auto`.

## Top of the file
"""


def _helps() -> dict[str, str]:
    """Returns the docstring under each key's declaration, which only the source has."""
    *others, last = SleepMethod
    choices = {"methods": ", ".join(Method), "sleep_methods": f"{', '.join(others)} or {last}"}
    helps = {}
    for path in Path(__file__).parents[1].rglob("*.py"):
        for node in ast.parse(path.read_text()).body:
            if isinstance(node, ast.ClassDef):
                for key, text in _documented_keys(node):
                    helps[key] = Template(" ".join(text.split())).safe_substitute(choices)
    return helps


def _documented_keys(record: ast.ClassDef) -> Iterator[tuple[str, str]]:
    """Yields the key and the docstring of each field such as `a: int = file_key("key", 0)`."""
    for pair in pairwise(record.body):
        match pair:
            case (
                ast.AnnAssign(value=ast.Call(args=[ast.Constant(str(key)), _])),
                ast.Expr(ast.Constant(str(text))),
            ):
                yield key, text


def _table(table: str, helps: Mapping[str, str]) -> Iterator[str]:
    yield "| Key | Default | Range | Change | Meaning |\n|---|---|---|---|---|"
    for name, setting in TABLES[table].items():
        if table in ARRAYS and setting.table == "wake":
            continue
        cells = [_default(setting), _range(setting), _change(table, setting), helps[setting.key]]
        yield f"| `{name}` | {' | '.join(cells)} |"


def _default(setting: Setting) -> str:
    if setting.default is REQUIRED:
        return "required"
    text = shown(setting.default, setting)
    default = f"`{text}`" if text.strip("[]") else ""
    if knob := KNOBS.get(setting.key):
        return f"`{knob}`, else {default}" if default else f"`{knob}`"
    return default


def _range(setting: Setting) -> str:
    bounds = {"above": setting.gt, "from": setting.ge, "up to": setting.le}
    return " ".join(
        f"{word} {shown(float(bound), setting)}"
        for word, bound in bounds.items()
        if bound is not None
    )


def _change(table: str, setting: Setting) -> str:
    if setting.key in NEEDS_RESTART:
        return "restart"
    return "`set`" if setting.live and table not in ARRAYS else "reload"


def markdown() -> str:
    helps = _helps()
    lines = [_INTRODUCTION, *_table("", helps)]
    for table, description in (SECTIONS | ARRAYS).items():
        lines += [f"\n## `{heading(table)}`\n\n{description}\n", *_table(table, helps)]
    return "\n".join(lines) + "\n"


if __name__ == "__main__":
    print(markdown(), end="")
