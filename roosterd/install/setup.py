"""Works out the changes that take this host to a dry run, to waking, or to full use, and back."""

import asyncio
import os
import pwd
import shutil
import sys
import time
from collections.abc import Callable
from enum import StrEnum
from functools import partial
from pathlib import Path

from roosterd.condor import tokens
from roosterd.core.classads.lists import split_list
from roosterd.errors import RequestError, RoosterdError
from roosterd.files import ACCOUNT
from roosterd.install import changes, offered_groups, programs, shipped
from roosterd.install.changes import SetupStep
from roosterd.install.journal import Journal
from roosterd.inventory.hostlist import fold
from roosterd.settings import load
from roosterd.state.handover import ActiveElsewhere, hand_over
from roosterd.state.sources import ask_the_daemon
from roosterd.store.database import FILE_NAME

_RECONFIG_TIME = 3.0
_UNIT = Path("/etc/systemd/system/roosterd.service")
_PACKAGED_UNIT = Path("/usr/lib/systemd/system/roosterd.service")
DRY_RUN_UNIT = Path("/etc/systemd/system/roosterd.service.d/trial.conf")
_DRY_RUN = (
    "# `roosterd init wake` or `full` removes this.\n[Service]\nEnvironment=ROOSTERD_DRY_RUN=true\n"
)
_TAKE_OVER = r"""# This takes ROOSTER out of DAEMON_LIST, whatever else the earlier files put there.
# Only a command is given a knob's value as it is at this line.
include command : /bin/echo ROOSTERD_SITE_DAEMONS = $(DAEMON_LIST)
ROOSTERD_DAEMONS = replaceAll("\bROOSTER\b[, ]*", "$(ROOSTERD_SITE_DAEMONS)", "", "i")
DAEMON_LIST = $EVAL(ROOSTERD_DAEMONS)
"""


class Use(StrEnum):
    """What roosterd is set up for. The values are the words of the command `init`."""

    DRY_RUN = "trial"
    WAKE = "wake"
    FULL = "full"


_TOKENS = {Use.DRY_RUN: tokens.DRY_RUN, Use.WAKE: tokens.WAKE, Use.FULL: tokens.FULL}


class Setup:
    """Looks at this host, and returns the steps that it needs. Only the steps change anything."""

    def __init__(self, file: Path, journal: Journal) -> None:
        self._file = file
        self._journal = journal
        self.token = file.with_name(load.TOKEN_FILE)
        # The service reads only the usual files, so it is left alone when others are in use.
        is_usual = file == load.DEFAULT_FILE and "CONDOR_CONFIG" not in os.environ
        self.has_service = is_usual and Path("/run/systemd/system").is_dir()
        self.collector = programs.knob("COLLECTOR_HOST")
        self.machines: offered_groups.Machines = {}
        self.left_drained = False  # An undo could not cancel one of roosterd's drains.

    def has_condor_rooster(self) -> bool:
        return "ROOSTER" in _daemon_list()

    def find_the_pool(self) -> None:
        """Reads the pool's machines. Raises an error unless this host is a central manager."""
        if "COLLECTOR" not in _daemon_list():
            raise RequestError(
                "this host's DAEMON_LIST has no COLLECTOR; run this on the central manager. "
                "An access point needs no setup"
            )
        self.machines = offered_groups.machines_in_the_pool()

    def steps(self, use: Use, take_over: bool, groups: bool) -> list[SetupStep]:
        """Returns the steps that set this host up for this use.

        Without `take_over`, roosterd makes only a dry run while condor_rooster is there.
        """
        is_real = use is not Use.DRY_RUN and (take_over or not self.has_condor_rooster())
        steps = [*self._settings(groups), *self._token(use)]
        needs_restart = _has_changes(steps)
        if use is not Use.DRY_RUN:
            steps += self._drop_ins(is_real)
        if self.has_service:
            steps += self._service(is_real, needs_restart)
        return steps

    def _settings(self, groups: bool) -> list[SetupStep]:
        """Writes the settings if there are none, and offers groups if they are still as shipped."""
        usual = shipped.text("config/roosterd.toml")
        is_new = not os.path.lexists(self._file)
        steps = changes.put_file(self._journal, self._file, usual, "the settings") if is_new else []
        is_blank = is_new or self._file.read_bytes() == usual.encode()
        if groups and is_blank and self.machines:
            tables = offered_groups.as_toml(self.machines)
            steps.append(changes.append(self._file, tables, "groups, from the machines' ads"))
        return steps

    def _token(self, use: Use) -> list[SetupStep]:
        """Makes a token with the rights of this use, unless there is one, or one of the site's."""
        token = _TOKENS[use]
        rights = list(token.rights)
        if self.token.exists() and not self._journal.is_ours(self.token):
            return [SetupStep(f"Keep {self.token}; `doctor` will test its rights", make=None)]
        if self.token.exists() and self._journal.rights == rights:
            return []
        domain = programs.knob("UID_DOMAIN")
        identity = f"{token.user}@{domain}"

        def make(journal: Journal) -> None:
            text = programs.run("condor_token_create", *token.arguments(domain))
            changes.write(journal, self.token, f"{text}\n", mode=0o600)
            journal.rights = rights

        return [SetupStep(f"Write {self.token}: a token for {identity}, {' '.join(rights)}", make)]

    def _drop_ins(self, is_real: bool) -> list[SetupStep]:
        """Installs the manager's drop-in and, for real use, one that stops condor_rooster."""
        folders = split_list(programs.knob("LOCAL_CONFIG_DIR"))
        if not folders:
            raise RequestError("HTCondor has no LOCAL_CONFIG_DIR to put a drop-in in; set one")
        folder = Path(folders[-1])
        text = shipped.text("config/condor/central-manager.conf")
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
        if takes_over or _has_changes(steps):
            steps.append(SetupStep("Run condor_reconfig", _reconfigure))
        return steps

    def _check_take_over(self, _: Journal) -> None:
        if self.has_condor_rooster():
            raise RequestError(
                "a later file puts ROOSTER in DAEMON_LIST; `condor_config_val -v DAEMON_LIST` "
                "names it. Take it out there, and run this again"
            )

    def _service(self, is_real: bool, needs_restart: bool) -> list[SetupStep]:
        """Sets up the account and the unit, and starts the service if anything has changed."""
        steps = _account_steps()
        if not _PACKAGED_UNIT.exists():
            steps += changes.put_file(self._journal, _UNIT, _unit_text(), "the service")
        is_running = _service_is("active")
        if is_real:
            steps += changes.remove_file(self._journal, DRY_RUN_UNIT)
        elif is_running and not DRY_RUN_UNIT.exists():
            raise RequestError("roosterd runs in earnest here; for a dry run, stop it first")
        else:
            why = "makes the service a dry run"
            steps += changes.put_file(self._journal, DRY_RUN_UNIT, _DRY_RUN, why)
        if needs_restart or _has_changes(steps) or not (is_running and _service_is("enabled")):
            summary = "Enable and start roosterd"
            if not is_real:
                summary += " as a dry run"
            steps.append(SetupStep(summary, partial(_start, is_real=is_real)))
        return steps

    def steps_to_undo(self, say: Callable[[str], None], for_removal: bool) -> list[SetupStep]:
        """Returns the steps that take back what the journal lists.

        The account and the database stay. So do the settings and the token at a removal of the
        package.
        """
        journal = self._journal
        steps = []
        was_started = self.has_service and (journal.was_real or str(DRY_RUN_UNIT) in journal.files)
        if journal.enabled or (was_started and (_service_is("active") or _service_is("enabled"))):
            steps.append(SetupStep("Stop and disable roosterd", _disable))
        drop_ins = [file for file in journal.files if Path(file).name.startswith("99-roosterd")]
        has_run = os.path.lexists(load.state_dir(self._file) / FILE_NAME)
        # A roosterd that `init` did not start may have marked ads too.
        may_have_marked = has_run and (for_removal or bool(drop_ins))
        if journal.was_real or may_have_marked:
            if held := self._held_by_hand():
                notice = f"Leave the holds on {fold(held)}; to lift them, `roosterd release` first"
                steps.append(SetupStep(notice, make=None))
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

    def _held_by_hand(self) -> list[str]:
        """Returns the machines that the running daemon holds until someone releases them."""
        image = ask_the_daemon(self._file).image
        machines = image.machines if image else ()
        return [machine.name for machine in machines if machine.is_held_by_hand]

    def _leave_the_pool(self, say: Callable[[str], None], goes_on: bool, journal: Journal) -> None:
        """Removes roosterd's marks, and advertises every sleeper.

        What is left is only told, so that condor_rooster still returns. With `goes_on`, so is a
        failure.
        """
        try:
            done = asyncio.run(hand_over(self._file if self._file.exists() else None))
        except RoosterdError as error:
            if not (goes_on or isinstance(error, ActiveElsewhere)):
                advice = "condor_rooster is not back yet. Mend this, and run the command again"
                raise RequestError(f"{error}\n{advice}") from error
            for line in f"The pool is left as it is: {error}".splitlines():
                say(line)
            say("`roosterd release --all-marks` undoes marks.")
            return
        drained = [f"{name} is still drained: {why}" for name, why in sorted(done.drained.items())]
        for line in (*done.done(), *done.left(), *drained):
            say(line)
        self.left_drained = bool(drained)
        journal.was_real = self.left_drained  # Another undo then tries these drains again.


def _daemon_list() -> list[str]:
    return split_list(programs.knob("DAEMON_LIST").upper())


def _service_is(state: str) -> bool:
    return programs.attempt("systemctl", f"is-{state}", "roosterd").status == 0


def _has_changes(steps: list[SetupStep]) -> bool:
    return any(step.make for step in steps)


def _account_steps() -> list[SetupStep]:
    try:
        pwd.getpwnam(ACCOUNT)
    except KeyError:
        options = ("--system", "--home-dir", "/var/lib/roosterd", "--shell", "/usr/sbin/nologin")
        return [changes.command("useradd", *options, ACCOUNT)]
    return []


def _unit_text() -> str:
    """Returns the shipped unit, with the full path of this installation's program."""
    program = Path(shutil.which(sys.argv[0]) or sys.argv[0]).absolute()
    return shipped.text("systemd/roosterd.service").replace("=roosterd r", f"={program} r")


def _start(journal: Journal, is_real: bool) -> None:
    programs.run("systemctl", "daemon-reload")
    if not _service_is("enabled"):
        journal.enabled = True
    if is_real:
        journal.was_real = True
    programs.run("systemctl", "enable", "roosterd")
    programs.run("systemctl", "restart", "roosterd")


def _reconfigure(_: Journal) -> None:
    """Runs condor_reconfig and waits, since that returns before the daemons have acted on it."""
    programs.run("condor_reconfig")
    time.sleep(_RECONFIG_TIME)


def _disable(journal: Journal) -> None:
    programs.run("systemctl", "disable", "--now", "roosterd")
    journal.enabled = False
