"""SQLite: machines, pending wakes, holds, events and remembered ads."""
