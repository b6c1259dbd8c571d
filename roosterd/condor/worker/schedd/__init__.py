"""Reads the schedds' queues and histories. Start at `queue_reader`."""
