"""The type of a stored time that follows the steps of the clock."""

from typing import Annotated

# An Instant is seconds since the epoch, or 0 for never. It moves along when the clock is stepped.
Instant = Annotated[float, "instant"]
