"""`roosterd config files`: writes out the files that are shipped with the package."""

from pathlib import Path
from typing import Annotated

import typer

from roosterd.cli.options import ConfigOption
from roosterd.cli.output import say
from roosterd.errors import RequestError
from roosterd.explain.formatting import counted
from roosterd.install import shipped


def files(
    directory: Annotated[Path, typer.Argument(metavar="DIR", help="Made if missing.")],
    force: Annotated[bool, typer.Option("--force", help="Replace files that differ.")] = False,
    config: ConfigOption = None,
) -> None:
    """Write the shipped files under DIR: the units, drop-ins, examples and the relay."""
    kept = []
    try:
        for name, content in shipped.files().items():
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
