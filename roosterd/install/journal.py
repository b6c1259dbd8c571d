"""Remembers what `init` has done, so that it touches nothing of anyone else's and can be undone."""

import hashlib
from dataclasses import dataclass, field
from pathlib import Path

from pydantic import TypeAdapter, ValidationError

from roosterd.errors import RequestError

FILE_NAME = "init.json"


@dataclass
class Journal:
    """What `init` has done on this host. It is stored as JSON, by these field names."""

    files: dict[str, str] = field(default_factory=dict)  # Each file was written with this digest.
    appended: dict[str, str] = field(default_factory=dict)  # Each file got this text at its end.
    rights: list[str] = field(default_factory=list)  # The token that was made has these.
    enabled: bool = False  # The service was enabled.
    was_real: bool = False  # roosterd may have marked ads.

    def is_ours(self, file: Path) -> bool:
        """Says whether `init` wrote the file, and nobody has changed it since."""
        return file.is_file() and self.files.get(str(file)) == digest(file.read_text())


_JOURNAL = TypeAdapter(Journal)


def digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()


def read(folder: Path) -> Journal:
    """Returns the journal in this folder, which is empty if `init` has done nothing."""
    try:
        return _JOURNAL.validate_json((folder / FILE_NAME).read_bytes())
    except FileNotFoundError:
        return Journal()
    except ValidationError:
        raise RequestError(f"{folder / FILE_NAME} is damaged; restore it, or remove it") from None


def save(folder: Path, journal: Journal) -> None:
    """Writes the journal, or removes its file once there is nothing left to undo."""
    if journal == Journal():
        (folder / FILE_NAME).unlink(missing_ok=True)
    else:
        folder.mkdir(0o755, parents=True, exist_ok=True)
        (folder / FILE_NAME).write_bytes(_JOURNAL.dump_json(journal, indent=2))
