"""The control socket: its requests and replies, its client, its server and its handlers."""
