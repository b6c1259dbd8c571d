"""Works out the changes that take this host to a trial, to waking, or to full use, and back."""

import asyncio
import os
import pwd
import shutil
import sys
import time
from collections.abc import Callable
from enum import StrEnum, auto
from functools import partial
from pathlib import Path

from roosterd.condor import tokens
from roosterd.core.classads.lists import split_list
from roosterd.errors import RequestError, RoosterdError
from roosterd.install import changes, offered_groups, programs, shipped
from roosterd.install.changes import SetupStep
from roosterd.install.journal import Journal
from roosterd.settings import load
from roosterd.state.handover import ActiveElsewhere, hand_over
from roosterd.store.database import FILE_NAME

ACCOUNT = "roosterd"
_RECONFIG_TIME = 3.0
_UNIT = Path("/etc/systemd/system/roosterd.service")
_PACKAGED_UNIT = Path("/usr/lib/systemd/system/roosterd.service")
_TRIAL_UNIT = Path("/etc/systemd/system/roosterd.service.d/trial.conf")
_TRIAL = (
    "# `roosterd init wake` or `full` removes this.\n[Service]\nEnvironment=ROOSTERD_DRY_RUN=true\n"
)
_TAKE_OVER = r"""# This takes ROOSTER out of DAEMON_LIST, whatever else the earlier files put there.
# Only a command is given a knob's value as it is at this line.
include command : /bin/echo ROOSTERD_SITE_DAEMONS = $(DAEMON_LIST)
ROOSTERD_DAEMONS = replaceAll("\bROOSTER\b[, ]*", "$(ROOSTERD_SITE_DAEMONS)", "", "i")
DAEMON_LIST = $EVAL(ROOSTERD_DAEMONS)
"""


class Use(StrEnum):
    TRIAL = auto()
    WAKE = auto()
    FULL = auto()


_TOKENS = {Use.TRIAL: tokens.DRY_RUN, Use.WAKE: tokens.WAKE, Use.FULL: tokens.FULL}


class Setup:
    def __init__(self, file: Path, journal: Journal) -> None:
        self._file, self._journal = file, journal
        self.token = file.with_name(load.TOKEN_FILE)
        # The service reads only the usual files, so it is left alone when others are in use.
        is_usual = file == load.DEFAULT_FILE and "CONDOR_CONFIG" not in os.environ
        self.has_service = is_usual and Path("/run/systemd/system").is_dir()
        self.collector, self.machines = programs.knob("COLLECTOR_HOST"), offered_groups.Machines()

    def has_condor_rooster(self) -> bool:
        return "ROOSTER" in split_list(programs.knob("DAEMON_LIST").upper())

    def find_the_pool(self) -> None:
        if "COLLECTOR" not in split_list(programs.knob("DAEMON_LIST").upper()):
            raise RequestError(
                "this host's DAEMON_LIST has no COLLECTOR; run this on the central manager. "
                "An access point needs no setup"
            )
        self.machines = offered_groups.machines_in_the_pool()

    def steps(self, use: Use, take_over: bool, groups: bool) -> list[SetupStep]:
        """Without `take_over`, roosterd runs only as a trial while condor_rooster is there."""
        is_real = use is not Use.TRIAL and (take_over or not self.has_condor_rooster())
        files = [*self._settings(groups), *self._token(use)]
        condor = [] if use is Use.TRIAL else self._drop_ins(is_real)
        restart = any(step.make for step in files)
        return [*files, *condor, *(self._service(is_real, restart) if self.has_service else [])]

    def _settings(self, groups: bool) -> list[SetupStep]:
        usual = shipped.text("config/roosterd.toml")
        is_new = not os.path.lexists(self._file)
        steps = changes.put_file(self._journal, self._file, usual, "the settings") if is_new else []
        is_blank = is_new or self._file.read_bytes() == usual.encode()
        if groups and is_blank and (tables := offered_groups.as_toml(self.machines)):
            steps.append(changes.append(self._file, tables, "groups, from the machines' ads"))
        return steps

    def _token(self, use: Use) -> list[SetupStep]:
        token, journal = _TOKENS[use], self._journal
        rights = list(token.rights)
        if self.token.exists() and not journal.is_ours(self.token):
            return [SetupStep(f"Keep {self.token}; `doctor` will test its rights", None)]
        if self.token.exists() and journal.rights == rights:
            return []
        domain = programs.knob("UID_DOMAIN")
        identity, argv = f"{token.user}@{domain}", ["condor_token_create", *token.arguments(domain)]

        def make(journal: Journal) -> None:
            changes.write(self.token, lambda: programs.run(*argv) + "\n", 0o600)(journal)
            journal.rights = rights

        return [SetupStep(f"Write {self.token}: a token for {identity}, {' '.join(rights)}", make)]

    def _drop_ins(self, is_real: bool) -> list[SetupStep]:
        if not (folders := split_list(programs.knob("LOCAL_CONFIG_DIR"))):
            raise RequestError("HTCondor has no LOCAL_CONFIG_DIR to put a drop-in in; set one")
        folder, text = Path(folders[-1]), shipped.text("config/condor/central-manager.conf")
        why = "offline ads, the rank of sleepers, holds, and roosterd's rights on the collector"
        steps = changes.put_file(self._journal, folder / "99-roosterd-manager.conf", text, why)
        take_over_file = folder / "99-roosterd-take-over.conf"
        takes_over = is_real and self.has_condor_rooster()
        if takes_over or str(take_over_file) in self._journal.files:
            why = "stops condor_rooster"
            steps += changes.put_file(self._journal, take_over_file, _TAKE_OVER, why, show=True)
        if takes_over:
            steps.append(
                SetupStep("Check that ROOSTER has left DAEMON_LIST", self._check_take_over)
            )
        if takes_over or any(step.make for step in steps):
            steps.append(SetupStep("Run condor_reconfig", _reconfigure))
        return steps

    def _check_take_over(self, _: Journal) -> None:
        if self.has_condor_rooster():
            raise RequestError(
                "a later file puts ROOSTER in DAEMON_LIST; `condor_config_val -v DAEMON_LIST` "
                "names it. Take it out there, and run this again"
            )

    def _service(self, is_real: bool, restart: bool) -> list[SetupStep]:
        steps, journal = [], self._journal
        try:
            pwd.getpwnam(ACCOUNT)
        except KeyError:
            home = ("--home-dir", "/var/lib/roosterd", "--shell", "/usr/sbin/nologin")
            steps.append(changes.command("useradd", "--system", *home, ACCOUNT))
        if not _PACKAGED_UNIT.exists():
            program = Path(shutil.which(sys.argv[0]) or sys.argv[0]).absolute()
            unit = shipped.text("systemd/roosterd.service").replace("=roosterd r", f"={program} r")
            steps += changes.put_file(journal, _UNIT, unit, "the service")
        is_running = programs.attempt("systemctl", "is-active", "roosterd").status == 0
        if is_real:
            steps += changes.remove_file(journal, _TRIAL_UNIT)
        elif is_running and not _TRIAL_UNIT.exists():
            raise RequestError("roosterd runs in earnest here; for a trial, stop it first")
        else:
            steps += changes.put_file(journal, _TRIAL_UNIT, _TRIAL, "makes the service a trial")
        if is_running and not restart and not any(step.make for step in steps):
            return steps

        def start(journal: Journal) -> None:
            programs.run("systemctl", "daemon-reload")
            journal.enabled |= programs.attempt("systemctl", "is-enabled", "roosterd").status != 0
            journal.was_real |= is_real
            programs.run("systemctl", "enable", "roosterd")
            programs.run("systemctl", "restart", "roosterd")

        return [
            *steps,
            SetupStep(f"Enable and start roosterd{' as a trial' * (not is_real)}", start),
        ]

    def steps_to_undo(self, say: Callable[[str], None], for_removal: bool) -> list[SetupStep]:
        """The account and the database stay. So do the settings and the token at a removal."""
        journal, steps = self._journal, []
        if journal.enabled or journal.was_real or str(_TRIAL_UNIT) in journal.files:
            steps.append(SetupStep("Stop and disable roosterd", _disable))
        drop_ins = [file for file in journal.files if Path(file).name.startswith("99-roosterd")]
        has_run = os.path.lexists(load.state_dir(self._file) / FILE_NAME)
        if journal.was_real or (has_run and (for_removal or drop_ins)):
            leave = partial(self._leave_the_pool, say, for_removal)
            steps.append(SetupStep("Remove roosterd's marks, and advertise every sleeper", leave))
        if not for_removal:
            steps += (changes.cut_out(Path(file), text) for file, text in journal.appended.items())
        to_remove = drop_ins if for_removal else list(journal.files)
        for file in to_remove:
            steps += changes.remove_file(journal, Path(file))
        if drop_ins:
            steps.append(changes.command("condor_reconfig"))
        if any(file.startswith("/etc/systemd") for file in journal.files):
            steps.append(changes.command("systemctl", "daemon-reload"))
        return steps

    def _leave_the_pool(self, say: Callable[[str], None], goes_on: bool, journal: Journal) -> None:
        """With `goes_on`, whatever is left is only told, so that condor_rooster still returns."""
        try:
            done = asyncio.run(hand_over(self._file if self._file.exists() else None))
        except RoosterdError as error:
            if not (goes_on or isinstance(error, ActiveElsewhere)):
                raise
            say(f"The pool is left as it is: {error}. `roosterd release --all-marks` undoes marks.")
            return
        drained = [f"{name} is still drained: {why}" for name, why in sorted(done.drained.items())]
        for line in (*done.done(), *done.left(), *drained):
            say(line)
        is_first_try, journal.was_real = journal.was_real, False
        if (done.held or done.drained) and is_first_try and not goes_on:
            raise RequestError(
                "some machines are still held or drained. Start roosterd and release them, or run "
                "this again to leave them so"
            )


def _reconfigure(_: Journal) -> None:
    """The command returns before the daemons have acted on it."""
    programs.run("condor_reconfig")
    time.sleep(_RECONFIG_TIME)


def _disable(journal: Journal) -> None:
    programs.run("systemctl", "disable", "--now", "roosterd")
    journal.enabled = False
