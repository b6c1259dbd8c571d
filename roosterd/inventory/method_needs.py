"""Whether a machine's keys give the means for its methods and opt-ins, and what is left if not."""

from collections.abc import Iterator
from typing import Any

from roosterd.core.enums.power import Method, PowerOp, SleepMethod
from roosterd.power.backend import Keys
from roosterd.power.registry import BACKENDS

_CUTTING = ("power_cycle", "off_on_quarantine")


def status_method(keys: Keys) -> Method | None:
    """Returns the first of `methods` that can report power, or else the best other that can."""
    for method in keys["methods"]:
        if BACKENDS[method].can(keys, PowerOp.STATUS):
            return Method(method)
    able: list[tuple[int, Method]] = []
    for method, backend in BACKENDS.items():
        rank = backend.fallback_rank(keys)
        if rank and backend.can(keys, PowerOp.STATUS):
            able.append((rank, method))
    if not able:
        return None
    _, best = max(able)
    return best


def can_cut(keys: Keys) -> bool:
    method = status_method(keys)
    return method is not None and BACKENDS[method].can(keys, PowerOp.CUT)


def _lacking_to_sleep(keys: Keys) -> str:
    if keys["sleep_method"] in (None, SleepMethod.HIBERNATE):
        return ""
    return BACKENDS[Method(keys["sleep_method"])].lacking(keys, PowerOp.SHUTDOWN)


def unmet(keys: Keys) -> Iterator[str]:
    """Yields a problem for each method and opt-in that lacks its means."""
    for method in keys["methods"]:
        if lacking := BACKENDS[method].lacking(keys, PowerOp.ON):
            yield f"the method {method} needs {lacking}; set that, or take it out of methods"
    if lacking := _lacking_to_sleep(keys):
        yield f"the sleep_method {keys['sleep_method']} needs {lacking}; set that"
    for key in _CUTTING:
        if keys[key] and not can_cut(keys):
            yield (
                f"{key} needs the first method that reports power to cut it too; configure a BMC, "
                "a plug with plug_off, or status_command with cut_command"
            )


def contradictions(keys: Keys) -> Iterator[str]:
    """Yields a problem for each set of keys that do not go together."""
    if keys["sleep_after"] and not keys["sleep_method"]:
        yield "sleep_after needs a sleep_method; set one, or set sleep_after to 0"
    for backend in BACKENDS.values():
        yield from backend.contradictions(keys)


def without_unmet(keys: Keys) -> dict[str, Any]:
    """Returns the keys with every method and opt-in that lacks its means taken out."""
    usable = dict(keys)
    usable["methods"] = tuple(
        method for method in keys["methods"] if BACKENDS[method].can(keys, PowerOp.ON)
    )
    if not keys["sleep_method"] or _lacking_to_sleep(keys):
        usable["sleep_method"] = None
        usable["sleep_after"] = 0.0
    for key in _CUTTING:
        usable[key] = keys[key] and can_cut(keys)
    return usable
