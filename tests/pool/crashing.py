"""Wraps the daemon so that it kills itself, once each, at every boundary between commit and act."""

import os
import signal
from pathlib import Path

from roosterd.core.acts import Errand, Switch
from roosterd.pool.client import CondorPool
from roosterd.power.switchboard import Switchboard
from roosterd.store.database import Store


def name_of(act):
    return (
        act.order if isinstance(act, Switch) else act.chore if isinstance(act, Errand) else "mark"
    )


def install(diary):
    """The file `diary` lists the boundaries at which it has died so far."""

    def reach(boundary, names):
        for name in names:
            if (line := f"{boundary} {name}") not in Path(diary).read_text().splitlines():
                with Path(diary).open("a") as file:
                    print(line, file=file)
                os.kill(os.getpid(), signal.SIGKILL)

    def around_commit(commit):
        def wrapped(store, ledger, meta):
            reach("decided", map(name_of, ledger.acts))
            commit(store, ledger, meta)
            reach("committed", map(name_of, ledger.acts))

        return wrapped

    def after(act, name):
        async def wrapped(self, what, *rest):
            outcome = await act(self, what, *rest)
            reach("acted", [name(what)])
            return outcome

        return wrapped

    Store.commit = around_commit(Store.commit)
    Switchboard.perform = after(Switchboard.perform, str)
    CondorPool.run_errand = after(CondorPool.run_errand, name_of)
    CondorPool.set_marks = after(CondorPool.set_marks, name_of)
