"""The SQLite database of machines, pending wakes, holds, events and cached ads."""
