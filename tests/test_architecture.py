"""The layers, the imports that are forbidden, and the generated state diagrams."""

import ast
import graphlib
import subprocess
import sys
from collections import Counter
from functools import cache
from pathlib import Path

import pytest

from roosterd.core.lifecycle import transitions

ROOT = Path(__file__).parents[1]
# A package may import only from the layers above its own.
LAYERS = (
    {"errors"},
    {"core", "files", "parent_death", "process"},
    {"html", "power"},
    {"inventory"},
    {"settings"},
    {"store", "condor", "telemetry"},
    {"engine"},
    {"control"},
    {"state"},
    {"explain"},
    {"simulation", "doctor", "maintain", "install", "report"},
    {"daemon"},
    {"cli"},
    {"__main__"},
)
IMPURE = {"asyncio", "datetime", "htcondor2", "os", "pathlib", "random", "socket", "sqlite3"}
IMPURE |= {"subprocess", "threading", "time"}
MODULES = {
    ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"): path
    for path in sorted((ROOT / "roosterd").rglob("*.py"))
}


@cache
def nodes(module):
    return list(ast.walk(ast.parse(MODULES[module].read_text())))


def imports(module):
    """Yields the dotted name of all that a module imports, in functions and for typing too."""
    for node in nodes(module):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert not node.level, f"{module} has a relative import"
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def own_imports(module):
    ours = (name for name in imports(module) if name.startswith("roosterd."))
    return {name if name in MODULES else name.rpartition(".")[0] for name in ours}


def package_of(module):
    return module.split(".")[1]


def loaded_by(*modules):
    """Returns all the modules that a new process has after it imports these."""
    script = f"import sys, {', '.join(modules)}; print(*sys.modules)"
    env = {"CONDOR_CONFIG": "/dev/null"}
    return set(subprocess.check_output([sys.executable, "-c", script], env=env, text=True).split())


def test_packages_import_only_from_the_layers_before_them():
    layer = {package: number for number, packages in enumerate(LAYERS) for package in packages}
    wrong = {
        f"{module} imports {name}"
        for module in MODULES
        for name in own_imports(module)
        if package_of(name) != package_of(module)
        if layer[package_of(name)] >= layer[package_of(module)]
    }
    assert not wrong


def test_there_is_no_import_cycle():
    graphlib.TopologicalSorter({module: own_imports(module) for module in MODULES}).prepare()


def test_the_core_has_no_io_and_no_clock():
    core = [module for module in MODULES if module.startswith("roosterd.core")]
    assert not [(m, name) for m in core for name in imports(m) if name.split(".")[0] in IMPURE]


def test_no_private_name_is_imported():
    """ruff's SLF001 does the same for private attributes."""
    wrong = {
        f"{module} imports {name}"
        for module in MODULES
        for name in imports(module)
        for part in name.split(".")
        if part == "private" or (part.startswith("_") and not part.endswith("__"))
    }
    assert not wrong


def test_no_two_classes_have_the_same_name():
    classes = (node for m in MODULES for node in nodes(m) if isinstance(node, ast.ClassDef))
    counts = Counter(node.name.lstrip("_") for node in classes)
    assert not [name for name, count in counts.items() if count > 1]


@pytest.mark.slow
def test_a_worker_loads_only_the_core_and_its_own_package():
    worker = [module for module in MODULES if module.startswith("roosterd.condor.worker.")]
    loaded = {package_of(name) for name in loaded_by(*worker) if name.startswith("roosterd.")}
    assert loaded <= {"errors", "files", "parent_death", "process", "core", "condor"}


@pytest.mark.slow
def test_only_workers_and_the_simulator_load_the_bindings():
    apart = ("roosterd.condor.worker", "roosterd.simulation", "roosterd.__main__")
    assert "htcondor2" not in loaded_by(*(m for m in MODULES if not m.startswith(apart)))


def diagram(steps):
    lines = "".join(f"    {step}\n" for step in steps)
    return f"```mermaid\nstateDiagram-v2\n{lines}```\n"


def state_diagrams():
    rows = transitions.MACHINE
    yield diagram(f"{a} --> {b}: {by}" for sources, by, to in rows for a in sources for b in to)
    yield diagram(f"{a} --> {b}" for a, targets in transitions.POWER_DOWN.items() for b in targets)


def test_the_state_diagrams_are_current():
    page = (ROOT / "docs/development/architecture.md").read_text()
    for each in state_diagrams():
        assert each in page, "paste the output of `python -m tests.test_architecture`"


if __name__ == "__main__":
    print(*state_diagrams(), sep="\n", end="")
