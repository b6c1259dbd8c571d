"""The program of a worker process: it reads pickled calls, and writes pickled replies."""

import gc
import importlib
import itertools
import os
import pickle
import resource
import sys
import traceback
import warnings
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path

from roosterd.condor.call_records import FOR_ONE_PLAN
from roosterd.errors import PoolError, WorkerBug

_STACK = 120 << 20  # The ClassAd library recurses once for each operator of an expression.
_FULL_COLLECTION_EVERY = 20  # After the other calls, only the youngest objects are collected.


def serve() -> None:
    """Answers the calls on standard input, one at a time, until the caller closes it."""
    _prepare_process()
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # What the bindings print must not land among the replies.

    from roosterd.condor.worker.calls import Worker

    is_for_one_plan = FOR_ONE_PLAN in sys.argv
    if is_for_one_plan:
        # This is most of the code that a plan needs. It does not load HTCondor's bindings, which
        # would complain of a bad configuration before the command could.
        importlib.import_module("roosterd.core.planner.planner")
    worker = Worker()
    # A daemon that is killed leaves a request cut short, or a reply with no reader.
    with suppress(EOFError, pickle.UnpicklingError, BrokenPipeError), replies:
        for calls in itertools.count(1):
            # No variable holds the request or the reply, so both are freed before the next wait.
            replies.write(_reply(partial(worker.answer, *pickle.load(sys.stdin.buffer))))
            replies.flush()
            if not is_for_one_plan:
                gc.collect(generation=2 if calls % _FULL_COLLECTION_EVERY == 0 else 0)


def _prepare_process() -> None:
    _, hard_limit = resource.getrlimit(resource.RLIMIT_STACK)
    is_unlimited = hard_limit < 0
    stack = _STACK if is_unlimited else min(_STACK, hard_limit)
    resource.setrlimit(resource.RLIMIT_STACK, (stack, hard_limit))
    with suppress(OSError):  # Short of memory, the kernel must kill a worker, not the collector.
        Path("/proc/self/oom_score_adj").write_text("800")
    warnings.simplefilter("ignore")  # The bindings' remarks on configuration are not JSON logs.
    gc.disable()  # A cycle makes a million objects, which are collected while nobody waits.


def _reply(call: Callable[[], object]) -> bytes:
    """Makes the call, and returns its result or its error, pickled."""
    try:
        reply = call()
    except PoolError as error:
        reply = PoolError(str(error))  # The original's traceback would keep its frames alive.
    except Exception as error:  # One bad ad must cost one call, not the worker's caches.
        place = traceback.extract_tb(error.__traceback__)[-1]
        reply = WorkerBug(f"unexpected error in {place.name}, line {place.lineno}: {error!r:.300}")
        reply.add_note("".join(traceback.format_exception(error, limit=-30))[-20_000:])
    return pickle.dumps(reply)


if __name__ == "__main__":
    serve()
