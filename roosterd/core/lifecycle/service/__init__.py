"""Taking machines out of service: holds, windows, power caps, maintenance and power-down."""
