"""The ads of made-up machines and jobs, as a startd and condor_submit would write them."""

from collections.abc import Mapping
from functools import lru_cache

from roosterd.core.classads.ad import Ad, expression, quote

_DISK_KB = 80_000_000
_MEMORY_PER_CORE = 2048


@lru_cache(maxsize=4096)
def _unparsed(text: str) -> str:
    """Returns the library's own spelling of the text, by which the matcher recognises clauses."""
    return repr(expression(text))


def _ad(attrs: Mapping[str, object]) -> Ad:
    return Ad({name.lower(): _unparsed(str(value)) for name, value in attrs.items()})


def slot_ads(
    machine: str,
    cpus: int,
    memory: int,
    gpus: int,
    static: bool,
    attrs: Mapping[str, str],
    disk: int = 0,
) -> list[Ad]:
    """Returns one partitionable slot, or a static one for each core. `attrs` are ClassAd text.

    Memory and disk are in MB, and 0 stands for a usual amount.
    """
    count = cpus if static else 1
    disk_kb = disk * 1024 or _DISK_KB
    memory = memory or _MEMORY_PER_CORE * cpus
    ads = []
    for index in range(count):
        resources = {"Cpus": cpus // count, "Memory": memory // count, "Disk": disk_kb // count}
        if gpus:
            for_each, left_over = divmod(gpus, count)
            resources["GPUs"] = for_each + 1 if index < left_over else for_each
        limits = " && ".join(f"TARGET.Request{r} <= MY.{r}" for r in ("Cpus", "Memory", "Disk"))
        ad = {
            "Name": quote(f"slot{index + 1}@{machine}"),
            "Machine": quote(machine),
            "Arch": '"X86_64"',
            "OpSys": '"LINUX"',
            "HasFileTransfer": "true",
            "MachineResources": quote(" ".join(resources)),
            "State": '"Unclaimed"',
            "Activity": '"Idle"',
            "Start": "true",
            "Rank": "0.0",
            "Requirements": "START" if static else "START && (WithinResourceLimits)",
            "WithinResourceLimits": f"(MY.Cpus > 0 && {limits})",
            "Unhibernate": "MY.MachineLastMatchTime =!= undefined",
            "PartitionableSlot": "false" if static else "true",
            **resources,
            **{f"TotalSlot{name}": amount for name, amount in resources.items()},
        }
        ads.append(_ad({**ad, **attrs}))
    return ads


def job_ad(
    user: str = "alice",
    cpus: int = 1,
    memory: int = 128,
    gpus: int = 0,
    requirements: str = "",
    attrs: Mapping[str, str] | None = None,
) -> Ad:
    """Returns a vanilla job's ad. `requirements` and `attrs` are ClassAd text."""
    requests = {"Disk": 1024, "Memory": memory, "Cpus": cpus}
    if gpus:
        requests["GPUs"] = gpus
    clauses = [requirements] if requirements else []
    clauses += ['TARGET.Arch == "X86_64"', 'TARGET.OpSys == "LINUX"']
    clauses += [f"TARGET.{name} >= Request{name}" for name in requests]
    ad = {
        "User": quote(user),
        "Cmd": '"job"',
        "JobUniverse": 5,
        "Rank": "0.0",
        "Requirements": " && ".join(f"({clause})" for clause in clauses),
        **{f"Request{name}": amount for name, amount in requests.items()},
    }
    return _ad({**ad, **(attrs or {})})
