"""The image as it travels in roosterd's own ad. Whoever may read the pool reads it there."""

import lzma
from base64 import b64decode, b64encode
from contextlib import suppress

from roosterd.core.privacy import public
from roosterd.state.image import Image, from_lines, to_lines
from roosterd.store.opening import VERSION

MOST_CACHED_AD_BYTES = 300_000
_MAX_UNPACKED = 256 << 20
_FORMAT = f"schema {VERSION}: "  # The schema says how the fields of the records are spelt.


def pack(image: Image) -> str:
    text = "\n".join(to_lines(public(image)))
    return _FORMAT + b64encode(lzma.compress(text.encode(), preset=0)).decode()


def unpack(packed: str) -> Image | None:
    """Returns None for an ad that is damaged, or of a release with another format."""
    if packed.startswith(_FORMAT):
        with suppress(ValueError, lzma.LZMAError):
            reader = lzma.LZMADecompressor(memlimit=_MAX_UNPACKED)
            text = reader.decompress(b64decode(packed.removeprefix(_FORMAT)), _MAX_UNPACKED)
            return from_lines(text.decode().split("\n"))
    return None


def unreadable(host: str) -> str:
    return f"roosterd on {host} is of another release; install the same one on both hosts"
