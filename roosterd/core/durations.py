"""Writes a number of seconds in days, hours, minutes and seconds."""

_UNITS = {"d": 86400, "h": 3600, "m": 60, "s": 1}


def duration_text(seconds: float, separator: str = "") -> str:
    """Writes the time exactly, and as the settings read it, such as `1h30m`."""
    if seconds <= 0 or seconds % 1:
        return f"{seconds:.12g}s"
    parts = []
    rest = int(seconds)
    for unit, size in _UNITS.items():
        count, rest = divmod(rest, size)
        if count:
            parts.append(f"{count}{unit}")
    return separator.join(parts)


def duration(seconds: float) -> str:
    """Writes the time for a sentence: in its largest unit and the next, such as `2d5h`."""
    whole = max(0, round(seconds))
    if whole >= _UNITS["d"]:
        whole -= whole % _UNITS["h"]
    elif whole >= _UNITS["h"]:
        whole -= whole % _UNITS["m"]
    return duration_text(whole)
