"""What a handler has besides its request."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from roosterd.core.lifecycle.state import PoolState
from roosterd.engine.engine import Engine
from roosterd.settings.config import Config


@dataclass(frozen=True)
class RequestContext:
    engine: Engine
    config: Config
    names: list[str] | None  # The request's `hosts` mean these machines.
    by: str  # This names the administrator who asks. It is empty for any other user.

    @property
    def only_public(self) -> bool:
        return not self.by

    @contextmanager
    def deciding(self, preview: bool = False) -> Iterator[PoolState]:
        """Yields the state that an order changes, and commits it. A preview gets a copy."""
        if preview:
            copy = self.engine.pool_state.copy()
            copy.now = self.engine.clock.now()
            yield copy
        else:
            with self.engine.deciding() as pool:
                yield pool
