"""The first thing that a worker does for each call: get the bindings ready."""

import importlib

import htcondor2

from roosterd.condor.worker import collector

_generation: int | None = None


def call(generation: int, timeout: float, function: str, args: tuple[object, ...]) -> object:
    """`generation` changes at each reload, which has checked the configuration already."""
    global _generation
    if _generation not in (None, generation):
        htcondor2.reload_config()
    if _generation != generation:
        collector.set_timeout(timeout)
    _generation = generation
    module, name = function.split(":")
    return getattr(importlib.import_module(f"roosterd.{module}"), name)(*args)
