"""Rolling maintenance: runs the commands of an administrator on a few machines at a time."""
