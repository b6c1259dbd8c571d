class PoolError(Exception):
    """The pool could not be read or changed. The message gives the cause and the remedy."""
