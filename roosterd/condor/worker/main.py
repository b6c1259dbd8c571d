"""A worker process: answers the calls that `workers` sends on standard input."""

import ctypes
import gc
import importlib
import itertools
import os
import pickle
import resource
import signal
import sys
import traceback
import warnings
from contextlib import suppress
from pathlib import Path

from roosterd.errors import PoolError

HEADER_SIZE = 8
_PR_SET_PDEATHSIG = 1
_STACK = 120 << 20  # the ClassAd library recurses once for each operator of an expression


def die_with_parent(parent: int) -> None:
    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
    if os.getppid() != parent:
        os._exit(0)


def _answer(function: str, args: tuple[object, ...]) -> tuple[str, object]:
    module, name = function.split(":")
    try:
        return "", getattr(importlib.import_module(f"roosterd.{module}"), name)(*args)
    except PoolError as error:
        return str(error), None
    except Exception as error:  # one bad ad must cost one call, not the worker's caches
        place = traceback.extract_tb(error.__traceback__)[-1]
        return f"unexpected error in {place.name}, line {place.lineno}: {error!r:.300}", None


def main() -> None:
    die_with_parent(int(sys.argv[1]))
    _, most = resource.getrlimit(resource.RLIMIT_STACK)
    resource.setrlimit(resource.RLIMIT_STACK, (_STACK if most < 0 else min(_STACK, most), most))
    with suppress(OSError):  # short of memory, the kernel must pick this, and not the collector
        Path("/proc/self/oom_score_adj").write_text("800")
    warnings.simplefilter("ignore")  # the bindings' remarks on configuration are not JSON logs
    gc.disable()  # a cycle makes a million objects; they are collected while nobody waits
    generations = itertools.cycle([*[0] * 19, 2])
    requests, replies = sys.stdin.buffer, os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # what the bindings print must not land among the replies
    while header := requests.read(HEADER_SIZE):
        reply = pickle.dumps(_answer(*pickle.loads(requests.read(int.from_bytes(header)))))
        replies.write(len(reply).to_bytes(HEADER_SIZE) + reply)
        replies.flush()
        gc.collect(next(generations))


if __name__ == "__main__":
    main()
