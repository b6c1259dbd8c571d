"""The identity and the rights of roosterd's token, and how a command goes by a token."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from roosterd import files


class Token(NamedTuple):
    """The identity and the rights that a token is made with."""

    user: str
    rights: tuple[str, ...]

    def arguments(self, domain: str) -> list[str]:
        """Returns the arguments of condor_token_create."""
        arguments = ["-identity", f"{self.user}@{domain}"]
        for right in self.rights:
            arguments += ["-authz", right]
        return arguments


# The collector shows the pool's secrets by a client's identity, whatever its token's rights are.
# So each use has an identity of its own, and the manager's drop-in grants each no more than this.
DRY_RUN = Token("roosterd-trial", ("READ",))
WAKE = Token("roosterd-wake", ("READ", "ADVERTISE_STARTD", "DAEMON"))
# Release 23.0 takes a reconfig only from a token that names WRITE.
FULL = Token("roosterd", (*WAKE.rights, "NEGOTIATOR", "ADMINISTRATOR", "WRITE"))


@contextmanager
def only_tokens(token: Path | None = None) -> Iterator[None]:
    """Has the workers that start meanwhile go by this token alone, or else by the caller's own."""
    before = dict(os.environ)
    with tempfile.TemporaryDirectory() as folder:
        knobs = {"SEC_CLIENT_AUTHENTICATION_METHODS": "IDTOKENS"}
        if token:
            copy = Path(folder, "token")
            copy.touch(0o600)
            copy.write_text(files.read_text(token))
            knobs |= {
                "SEC_TOKEN_DIRECTORY": folder,
                "SEC_TOKEN_SYSTEM_DIRECTORY": folder,
                "SEC_PASSWORD_DIRECTORY": f"{folder}/none",  # A signing key would mint a new token.
                "SEC_TOKEN_POOL_SIGNING_KEY_FILE": f"{folder}/none",
            }
        os.environ.update({f"_CONDOR_{name}": value for name, value in knobs.items()})
        try:
            yield
        finally:
            os.environ.clear()
            os.environ.update(before)
