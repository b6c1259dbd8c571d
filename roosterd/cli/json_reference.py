"""Prints docs/reference/json.md, from the types that the commands print.

A field's meaning is the text under its declaration. Only the source has that, so the types are
read from there, by their names, of which no two in the package are alike.
"""

import ast
import importlib
import re
from collections.abc import Iterator
from enum import StrEnum
from functools import cache
from itertools import zip_longest
from pathlib import Path
from typing import NamedTuple

_PACKAGE = Path(__file__).parents[1]
_ORDER = ("OrderFields",)
_ORDER_FOR_MACHINES = (*_ORDER, "OrderResults")
_ANSWER = ("AnswerFields", "NotesFields")
# Each command prints one object, with the fields of all these types.
OUTPUTS = {
    "`status`": ("StatusReply",),
    "`status --names`": ("NamesFields",),
    "`plan`": ("PlanReport",),
    "`why JOB`": ("JobSubject", *_ANSWER, "JobFields"),
    "`why HOST`": ("HostSubject", *_ANSWER, "HostFields"),
    "`timeline`": ("TimelineFields", "NotesFields"),
    "`timeline --follow`, on each line": ("TimelineEntry",),
    "`report`": ("TotalsReply", "AdviceFields", "NotesFields"),
    "`inventory`": ("InventoryFields", "NotesFields"),
    "`power status`": ("PowerFields", "NotesFields"),
    "`wake`, `drain`, `sleep`, `retire`, `power on`, `power off`, `power cycle`": (
        *_ORDER_FOR_MACHINES,
        "FollowedFields",
    ),
    "`release`": _ORDER_FOR_MACHINES,
    "`release --all-marks`": (*_ORDER, "Handover"),
    "`pause`, `resume`, `release --user`": (*_ORDER, "ResultReply"),
    "`maintain`": (*_ORDER, "MaintainFields"),
    "`outage`": (*_ORDER, "WindowsReply", "OutageFields", "NotesFields"),
    "`cap`, `outage --cancel`": (*_ORDER, "WindowsReply"),
    "`config show`": ("ConfigReply",),
    "`config check`": ("ConfigCheckFields",),
    "`doctor`": ("DoctorFields",),
    "`simulate`": ("SimulationFields", "Results", "NotesFields"),
}
_SCALARS = {
    "str": "text",
    "int": "integer",
    "float": "number",
    "bool": "boolean",
    "object": "any",
    "Any": "any",
}
_INTRODUCTION = """\
# JSON

<!-- Generated: python -m roosterd.cli.json_reference > docs/reference/json.md -->

With `--json`, a command prints one object, which has the fields of all the parts in its row. Times
are seconds since the epoch. Later releases may add fields and codes. An optional field is left out
where it does not apply.
"""


class JsonField(NamedTuple):
    name: str
    annotation: ast.expr
    meaning: str
    is_optional: bool


@cache
def _classes() -> dict[str, tuple[str, ast.ClassDef]]:
    """Returns the module and the source of each class of the package."""
    classes = {}
    for file in _PACKAGE.rglob("*.py"):
        module = ".".join(file.relative_to(_PACKAGE.parent).with_suffix("").parts)
        for node in ast.parse(file.read_text()).body:
            if isinstance(node, ast.ClassDef):
                classes[node.name] = module, node
    return classes


def _loaded(name: str) -> type:
    module, _ = _classes()[name]
    loaded: type = getattr(importlib.import_module(module), name)
    return loaded


def fields_of(name: str) -> Iterator[JsonField]:
    """Yields the fields of a type, and first those that it inherits."""
    _, source = _classes()[name]
    for base in map(ast.unparse, source.bases):
        if base in _classes():
            yield from fields_of(base)
    are_all_optional = "total=False" in map(ast.unparse, source.keywords)
    for node, following in zip_longest(source.body, source.body[1:]):
        if not isinstance(node, ast.AnnAssign):
            continue
        field = ast.unparse(node.target)
        match following:
            case ast.Expr(ast.Constant(str(text))):
                meaning = " ".join(text.split())
            case _:
                raise ValueError(f"{name}.{field} has no text under it that gives its meaning")
        is_optional = bool(re.search("NotRequired|UnsetType", ast.unparse(node.annotation)))
        yield JsonField(field, node.annotation, meaning, is_optional or are_all_optional)


def _kind(annotation: ast.expr, mentioned: list[str]) -> str:
    """Puts an annotation into words, and adds the types that it links to to `mentioned`."""
    match annotation:
        case ast.Constant(None):
            return "null"
        case ast.BinOp(left, _, ast.Name("UnsetType")):
            return _kind(left, mentioned)
        case ast.BinOp(left, _, right):
            return f"{_kind(left, mentioned)} or {_kind(right, mentioned)}"
        case ast.Subscript(ast.Name("NotRequired"), inner):
            return _kind(inner, mentioned)
        case ast.Subscript(ast.Name("list"), item):
            return f"list of {_kind(item, mentioned)}"
        case ast.Subscript(ast.Name("tuple"), ast.Tuple([item, _])):
            return f"list of {_kind(item, mentioned)}"
        case ast.Subscript(ast.Name("dict" | "Mapping"), ast.Tuple([key, value])):
            return f"map from {_kind(key, mentioned)} to {_kind(value, mentioned)}"
        case ast.Name(name) if name in _SCALARS:
            return _SCALARS[name]
        case ast.Name(name):
            if name not in mentioned:
                mentioned.append(name)
            return f"[{_title(name)}](#{_title(name).replace(' ', '-')})"
    raise ValueError(f"{ast.unparse(annotation)} has no words in the JSON reference")


def _title(name: str) -> str:
    """Returns `dry run` for DryRunReport, and `state code` for the enum State."""
    words = re.findall("[A-Z][a-z]*", re.sub("(Reply|Report|Fields)$", "", name))
    if issubclass(_loaded(name), StrEnum):
        words.append("code")
    return " ".join(words).lower()


def _object_section(name: str, mentioned: list[str]) -> Iterator[str]:
    _, source = _classes()[name]
    summary = (ast.get_docstring(source) or "").partition("\n")[0]
    yield f"\n### {_title(name).capitalize()}\n\n{summary}\n"
    yield "| Field | Type | Meaning |\n|---|---|---|"
    for field in fields_of(name):
        optional = ", optional" if field.is_optional else ""
        kind = _kind(field.annotation, mentioned)
        yield f"| `{field.name}` | {kind}{optional} | {field.meaning} |"


def markdown() -> str:
    mentioned: list[str] = []
    lines = [_INTRODUCTION, "| Command | Parts |\n|---|---|"]
    for command, parts in OUTPUTS.items():
        links = [_kind(ast.Name(part), mentioned) for part in parts]
        lines.append(f"| {command} | {', '.join(links)} |")
    objects = ["\n## Objects"]
    codes = ["\n## Codes"]
    for name in mentioned:  # The list grows as each section mentions further types.
        loaded = _loaded(name)
        if issubclass(loaded, StrEnum):
            values = ", ".join(f"`{code}`" for code in loaded)
            codes.append(f"\n### {_title(name).capitalize()}\n\n{values}")
        else:
            objects += _object_section(name, mentioned)
    return "\n".join([*lines, *objects, *codes]) + "\n"


if __name__ == "__main__":
    print(markdown(), end="")
