"""The direction of imports, and the generated state diagram."""

import ast
import subprocess
import sys
from pathlib import Path

import pytest

from roosterd.core.lifecycle.transitions import MACHINE

ROOT = Path(__file__).parents[1]
# A package may import only from the layers above its own.
LAYERS = (
    {"errors"},
    {"core", "process"},
    {"settings", "inventory", "html"},
    {"broker"},
    {"store", "condor", "power", "telemetry"},
    {"engine"},
    {"control"},
    {"daemon"},
    {"explain"},
    {"simulation", "doctor"},
    {"cli"},
    {"__main__", "__init__"},
)
IMPURE = {"asyncio", "datetime", "htcondor2", "os", "pathlib", "random", "socket", "sqlite3"}
IMPURE |= {"subprocess", "threading", "time"}
SOURCES = sorted((ROOT / "roosterd").rglob("*.py"))


def package_of(path):
    return path.relative_to(ROOT).parts[1].removesuffix(".py")


def imports(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name.split(".") for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert not node.level, f"{path} has a relative import"
            yield from ([*node.module.split("."), alias.name] for alias in node.names)


def test_packages_import_only_from_the_layers_before_them():
    layer = {package: number for number, packages in enumerate(LAYERS) for package in packages}
    wrong = {
        f"{path.relative_to(ROOT)} imports {name[1]}"
        for path in SOURCES
        for name in imports(path)
        if name[0] == "roosterd" and name[1] != package_of(path)
        if layer[name[1]] >= layer[package_of(path)]
    }
    assert not wrong


def test_the_core_has_no_io_and_no_clock():
    core = [path for path in SOURCES if package_of(path) == "core"]
    assert not [(p.name, name[0]) for p in core for name in imports(p) if name[0] in IMPURE]


@pytest.mark.slow
def test_the_daemons_own_process_never_loads_the_bindings():
    check = (
        "import sys, roosterd.cli, roosterd.daemon.service; sys.exit('htcondor2' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", check], check=False).returncode == 0


def state_diagram():
    steps = (
        f"    {source} --> {target}: {by}\n"
        for sources, by, targets in MACHINE
        for source in sources
        for target in targets
    )
    return f"```mermaid\nstateDiagram-v2\n{''.join(steps)}```\n"


def test_the_state_diagram_is_current():
    page = (ROOT / "docs/architecture.md").read_text()
    assert state_diagram() in page, "paste the output of `python -m tests.test_architecture`"


if __name__ == "__main__":
    print(state_diagram(), end="")
