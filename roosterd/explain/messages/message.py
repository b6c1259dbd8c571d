"""One row of a table of messages, and the remedies that several tables share."""

from typing import NamedTuple

NOTHING_TO_DO = "Nothing to do."
ASK = "Nothing in the job is at fault. If this lasts, ask the pool's administrator."
WAIT = "Nothing to do but wait."
START_DAEMON = "Start roosterd, or pass the --config that it runs with."


class Message(NamedTuple):
    text: str = ""
    remedy: str = NOTHING_TO_DO
    label: str = ""  # The label is the short form, for a summary.
    # Someone who cannot give roosterd orders gets this remedy, if the other is not for them.
    for_users: str = ""
