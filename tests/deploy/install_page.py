"""The install page's own commands, so that what is tested is what is documented."""

import re
from pathlib import Path

CHECKOUT = Path(__file__).parents[2]
PAGES = ("guide/install.md", "guide/install-by-hand.md")


def block(heading):
    """Returns the first code block under this heading."""
    page = "".join((CHECKOUT / "docs" / name).read_text() for name in PAGES)
    return re.search(rf"^#+ {heading}\n.*?^```\w*\n(.*?)^```", page, re.DOTALL | re.MULTILINE)[1]


def scopes(heading):
    return re.findall(r"-authz (\w+)", block(heading))
