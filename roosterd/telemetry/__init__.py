"""Logs, Prometheus metrics, MQTT events and the hook."""
