"""Whether a machine's keys give the means for its methods and opt-ins, and what is left if not."""

from collections.abc import Iterator
from typing import Any

from roosterd.core.enums.power import Method, PowerOp, SleepMethod
from roosterd.power.backend import Keys
from roosterd.power.registry import BACKENDS

_CUTTING = ("power_cycle", "off_on_quarantine")


def status_method(keys: Keys) -> Method | None:
    """Returns the first method that can report power, or else the best one on standby."""
    for method in keys["methods"]:
        if BACKENDS[method].can(keys, PowerOp.STATUS):
            return Method(method)
    ranked = [(rank, m) for m, backend in BACKENDS.items() if (rank := backend.standby_rank(keys))]
    able = [(rank, m) for rank, m in ranked if BACKENDS[m].can(keys, PowerOp.STATUS)]
    return max(able)[1] if able else None


def _can_cut(keys: Keys) -> bool:
    method = status_method(keys)
    return method is not None and BACKENDS[method].can(keys, PowerOp.CUT)


def _lacking_to_sleep(keys: Keys) -> str:
    if keys["sleep_method"] in (None, SleepMethod.HIBERNATE):
        return ""
    return BACKENDS[Method(keys["sleep_method"])].lacking(keys, PowerOp.SHUTDOWN)


def unmet(keys: Keys) -> Iterator[str]:
    for method in keys["methods"]:
        if lacking := BACKENDS[method].lacking(keys, PowerOp.ON):
            yield f"the method {method} needs {lacking}; set that, or take it out of methods"
    if lacking := _lacking_to_sleep(keys):
        yield f"the sleep_method {keys['sleep_method']} needs {lacking}; set that"
    for key in _CUTTING:
        if keys[key] and not _can_cut(keys):
            yield (
                f"{key} needs the first method that reports power to cut it too; configure a BMC, "
                "a plug with plug_off, or status_command with cut_command"
            )


def contradictions(keys: Keys) -> Iterator[str]:
    if keys["sleep_after"] and not keys["sleep_method"]:
        yield "sleep_after needs a sleep_method; set one, or set sleep_after to 0"
    for backend in BACKENDS.values():
        yield from backend.contradictions(keys)


def without_unmet(keys: Keys) -> dict[str, Any]:
    """Returns the keys with every method and opt-in that lacks its means taken out."""
    can_sleep = keys["sleep_method"] and not _lacking_to_sleep(keys)
    return {
        **keys,
        "methods": tuple(m for m in keys["methods"] if BACKENDS[m].can(keys, PowerOp.ON)),
        **({} if can_sleep else {"sleep_method": None, "sleep_after": 0.0}),
        **{key: keys[key] and _can_cut(keys) for key in _CUTTING},
    }
