"""Self-contained HTML pages with charts. All text that is passed in is escaped."""
