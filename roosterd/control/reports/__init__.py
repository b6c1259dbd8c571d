"""Makes the replies that only read, from the engine's state."""
