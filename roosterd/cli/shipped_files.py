"""`roosterd config files`: writes out the files that are shipped with the package."""

from pathlib import Path
from typing import Annotated

import typer

from roosterd.cli.options import ConfigOption
from roosterd.cli.output import say
from roosterd.errors import RequestError
from roosterd.explain.formatting import counted

_PACKAGE = Path(__file__).resolve().parents[1]
_TREES = ("config", "systemd")


def files(
    directory: Annotated[Path, typer.Argument(metavar="DIR", help="Made if missing.")],
    force: Annotated[bool, typer.Option("--force", help="Replace files that differ.")] = False,
    config: ConfigOption = None,
) -> None:
    """Write the shipped files under DIR: the units, drop-ins, examples and the relay."""
    kept = []
    try:
        for name, content in _shipped().items():
            target = directory / name
            if target.exists() and target.read_bytes() == content:
                say(f"unchanged  {target}")
            elif target.exists() and not force:
                kept.append(target)
                say(f"kept       {target}", "yellow")
            else:
                target.parent.mkdir(parents=True, exist_ok=True)
                target.write_bytes(content)
                say(f"wrote      {target}")
    except OSError as error:
        place = error.filename or directory
        raise RequestError(f"cannot write {place}: {error.strerror}; choose another DIR") from None
    if kept:
        raise RequestError(
            f"kept {counted(len(kept), 'changed file')}; --force puts the shipped one in its place"
        )


def _shipped() -> dict[Path, bytes]:
    """A wheel has the files inside the package, and an editable install has them beside it."""
    root = _PACKAGE / "shipped" if (_PACKAGE / "shipped").is_dir() else _PACKAGE.parent
    paths = sorted(path for tree in _TREES for path in (root / tree).rglob("*") if path.is_file())
    if not paths:
        raise RequestError(
            f"this installation has no shipped files in {root}; install roosterd again"
        )
    relay = {Path("relay/roosterd-relay.py"): (_PACKAGE / "power" / "relay.py").read_bytes()}
    return {path.relative_to(root): path.read_bytes() for path in paths} | relay
