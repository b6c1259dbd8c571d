"""roosterd's state as commands and other hosts get it: one image, and one way to open it."""
