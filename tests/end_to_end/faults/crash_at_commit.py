"""Wraps the daemon so that it kills itself, once each, at every boundary between commit and act."""

import os
import signal
from pathlib import Path

from roosterd.condor.client import CondorPool
from roosterd.core.actions import InspectionRequest, MarkRequest, RescheduleRequest
from roosterd.power.dispatcher import PowerDispatcher
from roosterd.store.database import Store

CHANGE_NOTHING = InspectionRequest | RescheduleRequest


def name_of(action):
    return "mark" if isinstance(action, MarkRequest) else action.op


def install(reached_file):
    """The file `reached_file` lists the boundaries at which it has died so far."""

    def reach(boundary, names):
        for name in names:
            if (line := f"{boundary} {name}") not in Path(reached_file).read_text().splitlines():
                with Path(reached_file).open("a") as file:
                    print(line, file=file)
                os.kill(os.getpid(), signal.SIGKILL)

    def around_commit(commit):
        def wrapped(store, pool_state, meta):
            actions = pool_state.transaction.actions
            orders = [name_of(a) for a in actions if not isinstance(a, CHANGE_NOTHING)]
            reach("decided", orders)
            commit(store, pool_state, meta)
            reach("committed", orders)

        return wrapped

    def after(action, name):
        async def wrapped(self, what, *rest):
            outcome = await action(self, what, *rest)
            reach("acted", [name(what)])
            return outcome

        return wrapped

    Store.commit = around_commit(Store.commit)
    PowerDispatcher.perform = after(PowerDispatcher.perform, str)
    CondorPool.ask_startd = after(CondorPool.ask_startd, name_of)
    CondorPool.restore_ads = after(CondorPool.restore_ads, lambda _: "restore_ad")
    CondorPool.set_marks = after(CondorPool.set_marks, lambda _: "mark")
