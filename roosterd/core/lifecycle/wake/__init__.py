"""A wake, from the queue to a machine that is ready or has failed. Start at `wake_queue`."""
