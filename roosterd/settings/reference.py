"""Writes docs/settings.md: `python -m roosterd.settings.reference > docs/settings.md`."""

from collections.abc import Iterator, Mapping

from pydantic.fields import FieldInfo

from roosterd.settings.condor_knobs import KNOBS
from roosterd.settings.keys import ARRAYS, SECTIONS, TOP, heading, shown
from roosterd.settings.machine_models import WakeSettings
from roosterd.settings.section import is_settable, keys_of

_INTRODUCTION = """\
# Settings

<!-- Generated: python -m roosterd.settings.reference > docs/settings.md -->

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


def _table(section: str, keys: Mapping[str, FieldInfo]) -> Iterator[str]:
    yield "| Key | Default | Range | Live | Meaning |\n|---|---|---|---|---|"
    for name, field in keys.items():
        text = "" if field.is_required() else shown(field.default, field)
        default = "required" if field.is_required() else f"`{text}`" if text.strip("[]") else ""
        if knob := KNOBS.get(f"{section}.{name}"):
            default = f"`{knob}`, else {default}" if default else f"`{knob}`"
        live = "yes" if is_settable(field) and section not in ARRAYS else ""
        yield f"| `{name}` | {default} | {_range(field)} | {live} | {field.description} |"


def _range(field: FieldInfo) -> str:
    return " ".join(
        f"{word} {shown(float(getattr(bound, name)), field)}"
        for name, word in (("gt", "above"), ("ge", "from"), ("le", "up to"))
        for bound in field.metadata
        if hasattr(bound, name)
    )


def markdown() -> str:
    lines = [_INTRODUCTION, *_table("", TOP)]
    for section, model in (SECTIONS | ARRAYS).items():
        keys = keys_of(model)
        if section in ARRAYS:
            keys = {name: f for name, f in keys.items() if name not in WakeSettings.model_fields}
        lines += [f"\n## `{heading(section)}`\n\n{model.__doc__}\n", *_table(section, keys)]
    return "\n".join(lines) + "\n"


if __name__ == "__main__":
    print(markdown(), end="")
