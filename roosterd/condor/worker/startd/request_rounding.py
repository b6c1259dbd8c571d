"""Reads MODIFY_REQUEST_EXPR_* from startds, and from this host's configuration."""

import re
from collections.abc import Mapping
from functools import partial

from roosterd.condor.worker import knobs
from roosterd.condor.worker.forks import ask_each
from roosterd.core.classads.ad import is_expression
from roosterd.core.model.machine import Rounding

# Each pattern fits HTCondor's default, in lower case and without spaces.
_DEFAULTS = {
    "CPUS": r"quantize\(requestcpus,\{1\}\)",
    "MEMORY": r"quantize\(requestmemory,\{128\}\)",
    # Newer versions take catalogs off the request, and round to the slot's DiskQuantum.
    "DISK": r"quantize\(requestdisk(-.*catalog.*)?,\{(target\.diskquantum\?:)?1024\}\)",
}
_MAX_ASKED = 8  # Machines that are not asked are taken to be like the others.
_WAIT = 2.0
_MAX_LENGTH = 2000


def of_startds(addresses: Mapping[str, str]) -> dict[str, Rounding]:
    """Asks the first few of these startds, and leaves out any that does not answer."""
    asked = list(addresses.items())[:_MAX_ASKED]
    answers, _ = ask_each({name: partial(_of_startd, address) for name, address in asked}, _WAIT)
    return answers


def of_this_host() -> Rounding:
    """Returns the rounding in this host's configuration, or nothing if it is the default.

    Sites often share one configuration. The defaults here say nothing about the nodes.
    """
    rounding = _read(knobs.local)
    return rounding if any(rounding) else ()


def _of_startd(address: str) -> Rounding:
    with knobs.talking_to_a_node():
        return _read(knobs.remote(address, "STARTD"))


def _read(lookup: knobs.KnobLookup) -> Rounding:
    """Returns the expressions for cores, memory and disk, with "" for each that is the default."""
    texts = []
    for name, default in _DEFAULTS.items():
        text = lookup(f"MODIFY_REQUEST_EXPR_REQUEST{name}")
        if text is None or re.fullmatch(default, "".join(text.lower().split())):
            texts.append("")
        elif len(text) <= _MAX_LENGTH and is_expression(text):
            texts.append(text)
        else:  # With no expression, or one that cannot be parsed, the startd rounds nothing.
            texts.append(f"Request{name.capitalize()}")
    return tuple(texts)
