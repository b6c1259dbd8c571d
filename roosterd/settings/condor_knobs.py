"""HTCondor's ROOSTER_* knobs and this host's role, read by a child process.

A child is needed because importing `htcondor2` changes the environment of the process, and ends
the process if HTCondor's configuration has a syntax error.
"""

import json
import os
import re
import sys
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from roosterd import process
from roosterd.core.classads.lists import split_list
from roosterd.errors import ConfigError

DEADLINE = 20.0
KNOBS = {
    "rooster.interval": "ROOSTER_INTERVAL",
    "rooster.max_unhibernate": "ROOSTER_MAX_UNHIBERNATE",
    "rooster.unhibernate": "ROOSTER_UNHIBERNATE",
    "rooster.rank": "ROOSTER_UNHIBERNATE_RANK",
    "wake.command": "ROOSTER_WAKEUP_CMD",
}
# These are the knobs that are read, with their values when a site sets nothing.
_STOCK = {
    "BIN": "/usr/bin",
    "ROOSTER_INTERVAL": 300,
    "ROOSTER_MAX_UNHIBERNATE": 0,
    "ROOSTER_UNHIBERNATE": "Offline && Unhibernate",
    "ROOSTER_UNHIBERNATE_RANK": "",
    "ROOSTER_WAKEUP_CMD": '"/usr/bin/condor_power -d -i"',
    "COLLECTOR_HOST": "",
    "DAEMON_LIST": "",
    "HAD_LIST": "",
}
_USUAL_FILES = (
    "/etc/condor/condor_config",
    "/usr/local/etc/condor_config",
    "~condor/condor_config",
)

# The child copies each knob before reading it, as htcondor2 aborts on a typed knob's bad value.
_CHILD = """
import json, os, sys, htcondor2, classad2
htcondor2.set_subsystem("ROOSTER", htcondor2.SubsystemType.Daemon)
htcondor2.reload_config()
knobs = {}
for name, stock in json.loads(sys.argv[1]).items():
    htcondor2.param["ROOSTERD_COPY"] = f"$({name})"
    knobs[name] = htcondor2.param.get("ROOSTERD_COPY", "").strip()
    if isinstance(stock, int):
        try:
            value = classad2.ExprTree(knobs[name] or str(stock)).eval()
            if type(value) in (int, float):
                knobs[name] = int(value)
        except Exception:
            pass
print("\\n" + json.dumps(knobs), flush=True)
os._exit(0)
"""


class Given(NamedTuple):
    """A value for a key, and where it came from."""

    value: object
    source: str


class HostRole(NamedTuple):
    """What HTCondor's configuration says of this host's part in its pool."""

    collectors: str = ""
    has_had: bool = False  # The host is set up for condor_had.
    is_access_point: bool = False  # The host runs a schedd or a startd, and no collector.


@contextmanager
def reading() -> Iterator[process.Child | None]:
    """Starts the child, which works while the caller does. Yields None if nothing is configured."""
    argv = [sys.executable, "-P", "-c", _CHILD, json.dumps(_STOCK)]
    with ExitStack() as stack:
        try:
            child = stack.enter_context(process.start(argv)) if _is_configured() else None
        except OSError as error:
            raise ConfigError(f"cannot read HTCondor's configuration: {error}; try again") from None
        yield child


def _is_configured() -> bool:
    """Says whether HTCondor would find any configuration on this host."""
    if any(name.upper().startswith("_CONDOR_") for name in os.environ):
        return True
    if "CONDOR_CONFIG" in os.environ:
        return os.environ["CONDOR_CONFIG"] != os.devnull
    return any(os.access(os.path.expanduser(name), os.F_OK) for name in _USUAL_FILES)  # noqa: PTH111


def collect(
    child: process.Child | None, deadline: float = DEADLINE
) -> tuple[dict[str, Given], HostRole]:
    """Returns the keys that HTCondor's configuration sets, and this host's role."""
    knobs = _answer(child, deadline) if child else _STOCK
    return _given(knobs), _role(knobs)


def _role(knobs: Mapping[str, object]) -> HostRole:
    daemons = set(split_list(str(knobs["DAEMON_LIST"]).upper()))
    return HostRole(
        collectors=" or ".join(sorted(split_list(str(knobs["COLLECTOR_HOST"])))),
        has_had=bool(knobs["HAD_LIST"]),
        is_access_point=bool(daemons & {"SCHEDD", "STARTD"}) and "COLLECTOR" not in daemons,
    )


def _given(knobs: Mapping[str, object]) -> dict[str, Given]:
    """Returns the keys whose knobs the site has changed, and always wake.command."""
    given = {}
    for key, knob in KNOBS.items():
        if knobs[knob] not in (_STOCK[knob], ""):
            given[key] = Given(knobs[knob], knob)
        if isinstance(_STOCK[knob], int) and not isinstance(knobs[knob], int):
            raise ConfigError(f"{knob}: {knobs[knob]!r} is not a number; write one such as 5*60")
    stock = [str(Path(str(knobs["BIN"]), "condor_power")), "-d", "-i"]
    text = str(knobs["ROOSTER_WAKEUP_CMD"])
    command = split_arguments(text) if text else stock
    if not command or [os.path.normpath(command[0]), *sorted(command[1:])] == stock:
        return given | {"wake.command": Given(stock, "default")}
    return given | {
        "wake.command": Given(command, "ROOSTER_WAKEUP_CMD"),
        "wake.methods": Given(["command"], "ROOSTER_WAKEUP_CMD"),
    }


def _answer(child: process.Child, deadline: float) -> dict[str, object]:
    """Returns the knobs that the child has printed, or raises why it has printed none."""
    finished = process.collect(child, deadline)
    if finished.timed_out:
        raise ConfigError(
            f"HTCondor's configuration was not read within {deadline:g} s; "
            "look for a script or a mount in it that hangs"
        )
    lines = [line.strip() for line in finished.errors.splitlines()]
    said = " ".join(dict.fromkeys(filter(None, lines)))
    # With a wrong CONDOR_CONFIG htcondor2 goes on, and the site's limits would be lost.
    if "specified in CONDOR_CONFIG" in said:
        raise ConfigError(
            f"CONDOR_CONFIG: {os.environ['CONDOR_CONFIG']} cannot be read; correct or unset it"
        )
    if finished.status == 0:
        with suppress(ValueError, IndexError):
            return dict(json.loads(finished.output.splitlines()[-1]))
    line = re.search(r"Line (\d+) while reading (?:\w+ )?config source (\S+)", said)
    place = f"{line[2]}:{line[1]}: " if line else ""
    cause = said or f"exit status {finished.status}"
    raise ConfigError(
        f"{place}HTCondor cannot read its configuration ({cause}); correct it, and check with "
        "`condor_config_val ROOSTER_INTERVAL`"
    )


def split_arguments(text: str) -> list[str]:
    """Splits as HTCondor does: `"a 'b c'"` is two arguments, and a doubled quote is a quote."""
    quoted = re.fullmatch(r'\s*"((?:[^"]|"")*+)"\s*', text)
    if not quoted or quoted[1].count("'") % 2:
        raise ConfigError(
            f"ROOSTER_WAKEUP_CMD: {text} is badly quoted; put the whole in double quotes, and an "
            "argument with spaces in single quotes: \"/path/wake 'one argument'\""
        )
    in_single_quotes = r"'((?:[^']|'')*+)'"
    words = re.finditer(rf"(?:{in_single_quotes}|[^' \t\r\n])+", quoted[1].replace('""', '"'))
    return [
        re.sub(in_single_quotes, lambda part: part[1].replace("''", "'"), word[0]) for word in words
    ]
