"""What the collectors of public names share, and those that read the package itself.

No collector imports a name from roosterd: classes are found by what they hold, so they may move.
"""

import ast
import enum
import importlib
import json
import pkgutil
import re
import typing
from functools import cache
from pathlib import Path

import pydantic
import typer

PROJECT = Path(__file__).parents[2]
# A file has the names that its release added.
RELEASED = {
    file.stem.removeprefix("surface-"): json.loads(file.read_text())
    for file in sorted(Path(__file__).parent.glob("surface-*.json"))
}

# The keys of these objects are data, such as the names of machines, and not fields.
_KEYED_BY_DATA = ("idle_jobs", "results", "values", "preemption.machines", "obstacles")
# In the report of an order, these objects have a value for each machine.
_BY_MACHINE = ("holds", "lifted", "followed", "machines", "commands", "drained")


def fields(label, value):
    """Returns the path of every field in a JSON value, each after the label."""
    return {f"{label}: {path}" for path in _paths(value, "")}


def _paths(value, path):
    if isinstance(value, list):
        for item in value:
            yield from _paths(item, f"{path}[]")
    elif isinstance(value, dict) and path in _BY_MACHINE:
        for item in value.values():
            yield from _paths(item, f"{path}.HOST")
    elif isinstance(value, dict) and not path.endswith(_KEYED_BY_DATA):
        for key, item in value.items():
            inner = f"{path}.{key}" if path else key
            yield inner
            if key != "detail":  # An event's detail depends on its kind, and is listed by kind.
                yield from _paths(item, inner)


@cache
def _members():
    found = pkgutil.walk_packages([str(PROJECT / "roosterd")], "roosterd.")
    modules = [importlib.import_module(m.name) for m in found if not m.name.endswith("__main__")]
    assert all(Path(module.__file__).is_relative_to(PROJECT) for module in modules)
    return [member for module in modules for member in vars(module).values()]


def _classes(base):
    classes = {each for each in _members() if type(each) is type(base) and issubclass(each, base)}
    return [each for each in classes if each.__module__.startswith("roosterd.")]


def commands():
    apps = {each for each in _members() if isinstance(each, typer.Typer)}
    return max((set(_usage("roosterd", typer.main.get_command(app))) for app in apps), key=len)


def _usage(name, command):
    yield name
    arguments = [each for each in command.params if each.param_type_name == "argument"]
    for place, each in enumerate(arguments, 1):
        # An optional argument also serves every program for which it was required.
        for need in ("required",) if each.required else ("required", "optional"):
            yield f"{name}: argument {place}, {need}, {'many' if each.nargs < 0 else 'one'}"
    for each in command.params:
        for flag in () if each in arguments else (*each.opts, *each.secondary_opts):
            value = "" if each.is_flag else " VALUE..." if each.multiple else " VALUE"
            yield f"{name} {flag}{value}"
    for word, inner in getattr(command, "commands", {}).items():
        yield from _usage(f"{name} {word}", inner)


def enums():
    """Returns the values of each enum of strings, by the enum's full name."""
    return {
        f"{each.__module__}.{each.__name__}": [member.value for member in each]
        for each in _classes(enum.Enum)
        if issubclass(each, str)
    }


@cache
def _syntax():
    trees = (ast.parse(file.read_text()) for file in (PROJECT / "roosterd").rglob("*.py"))
    return [node for tree in trees for node in ast.walk(tree)]


def keywords():
    """Returns the name of every keyword argument in the source."""
    return {node.arg for node in _syntax() if isinstance(node, ast.keyword)}


def attributes():
    """Returns every name that the source annotates, which includes the fields of its records."""
    annotated = (node.target for node in _syntax() if isinstance(node, ast.AnnAssign))
    return {target.id for target in annotated if isinstance(target, ast.Name)}


def strings():
    """Every string in the source, and every value of an enum."""
    constants = (node.value for node in _syntax() if isinstance(node, ast.Constant))
    return {each for each in constants if isinstance(each, str)}.union(*enums().values())


def file_keys():
    """Returns the keys of the settings and of a scenario, with their defaults and choices."""
    names = set()
    for label, telling in (("settings", {"state_dir", "hold"}), ("scenario", {"seed", "live"})):
        for model in _classes(pydantic.BaseModel):
            if telling <= _keys(model).keys():
                names.update(_described(f"{label}: ", model))
    return names


def _keys(model):
    given = model.model_fields.items()
    return {field.validation_alias or name: field for name, field in given if not field.exclude}


def _described(prefix, model):
    for key, field in _keys(model).items():
        kinds = (field.annotation, *typing.get_args(field.annotation))
        if tables := [kind for kind in kinds if hasattr(kind, "model_fields")]:
            yield from _described(f"{prefix}{key}.", tables[0])
        elif field.is_required():
            yield f"{prefix}{key} is required"
        else:
            default = json.dumps(field.get_default(call_default_factory=True), default=str)
            yield f"{prefix}{key} = {default}"
        yield from (f"{prefix}{key} may be {word!r}" for word in _choices(field.annotation))


def _choices(kind):
    if typing.get_origin(kind) is typing.Literal:
        return list(map(str, typing.get_args(kind)))
    if isinstance(kind, enum.EnumType):
        return [member.value for member in kind]
    return [word for inner in typing.get_args(kind) for word in _choices(inner)]


def node_names():
    """Returns the knobs and attributes of the drop-in, which nodes keep through an upgrade."""
    text = (PROJECT / "config/condor/execute-node.conf").read_text()
    return set(re.findall(r"\b(?:ROOSTERD_|Roosterd)\w+", re.sub(r"(?m)^\s*#.*", "", text)))
