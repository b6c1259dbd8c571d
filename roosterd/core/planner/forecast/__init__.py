"""What is likely to happen soon: how long jobs run, and when new ones come."""
