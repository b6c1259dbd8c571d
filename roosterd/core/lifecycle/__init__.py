"""The life of a machine: waking, failing, being held and going down. Start at `reconcile`."""
