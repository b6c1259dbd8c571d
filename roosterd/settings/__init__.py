"""Settings and the inventory. This file imports nothing, so that light commands start fast."""
