"""`roosterd init`: the changes that set a central manager up, and their undoing."""
