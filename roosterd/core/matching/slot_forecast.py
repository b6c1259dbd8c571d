"""Works out how a slot's ad will read when it matters, where the collector's copy stands still.

An offline ad keeps the time of day, the load and the idle times of the moment it was sent.
"""

from functools import lru_cache

from roosterd.core.classads.ad import Ad, Attributes, Expressions, evaluate, expression, references

_NEVER = str(2**31 - 1)
_DAY = 86400
_WEEK = 7 * _DAY
_LATEST_TIME = 1 << 33  # An ad that claims a later time is not believed.
_EPOCH_WEEKDAY = 4  # The first day of 1970 was a Thursday.
_ZONE_STEP = 900  # Time zones differ from UTC by multiples of so many seconds.

# A machine that has been up and left alone for long has these values.
AT_REST = {
    **dict.fromkeys(["loadavg", "condorloadavg", "totalloadavg", "totalcondorloadavg"], "0.0"),
    **dict.fromkeys(["enteredcurrentstate", "enteredcurrentactivity", "cpubusytime"], "0"),
    **dict.fromkeys(["keyboardidle", "consoleidle"], _NEVER),
    "cpuisbusy": "false",
}
CLOCK_ATTRIBUTES = frozenset({"clockmin", "clockday", "mycurrenttime"})
# An expression that reads one of these may judge a sleeper's ad and its forecast differently.
FORECAST_ATTRIBUTES = frozenset({*AT_REST, "clockmin", "clockday", "offline", "daemonstarttime"})


@lru_cache(maxsize=1024)
def depends_on_forecast(expressions: Expressions) -> bool:
    """Says whether the Requirements among a slot's expressions read one of FORECAST_ATTRIBUTES."""
    texts = dict(expressions)
    read: set[str] = set()
    pending = ["requirements"]
    while pending:
        direct = references(texts.get(pending.pop(), "true"))
        new = (direct.mine | direct.unscoped) - read
        pending += new
        read |= new
    return not read.isdisjoint(FORECAST_ATTRIBUTES)


def at_rest(ad: Ad) -> Ad:
    """Returns the ad as it will read once its machine has been up and left alone for a while."""
    changes = {name: text for name, text in AT_REST.items() if name in ad.attrs}
    changes["daemonstarttime"] = "0"
    return ad.replace(changes, without=("offline",))


def with_running_clock(ad: Ad) -> Ad:
    """Replaces ClockMin and ClockDay, which are literals, by expressions of the present time."""
    attrs = ad.attrs
    if "clockmin" not in attrs or "clockday" not in attrs:
        return ad
    sent = int(ad.number("mycurrenttime") or ad.number("lastheardfrom"))
    if not 0 < sent < _LATEST_TIME:
        return ad
    # The machine's time zone is how far its time of the week was ahead of UTC, within half a week.
    local = (ad.number("clockday") - _EPOCH_WEEKDAY) * _DAY + ad.number("clockmin") * 60
    ahead = (local - sent + _WEEK / 2) % _WEEK - _WEEK / 2
    offset = round(ahead / _ZONE_STEP) * _ZONE_STEP
    if offset == _own_offset(sent // _ZONE_STEP):
        # A machine that kept this host's time will also follow it through daylight saving.
        return ad.replace(_clock(None))
    return ad.replace(_clock(offset))


@lru_cache(maxsize=4096)
def _own_offset(step: int) -> object:
    """Returns how many seconds this host was ahead of UTC at `step * _ZONE_STEP`."""
    return evaluate(f"splitTime({step * _ZONE_STEP}).Offset", Ad({}))


@lru_cache(maxsize=128)
def _clock(offset: int | None) -> Attributes:
    """Returns ClockMin and ClockDay so many seconds ahead of UTC, or in this host's time zone."""
    if offset is None:
        hour, minute, day = (f'int(formatTime(time(), "%{code}"))' for code in "HMw")
        texts = {"clockmin": f"{hour} * 60 + {minute}", "clockday": day}
    else:
        now = f"(time() + {offset})"
        day = f"({now} / {_DAY} + {_EPOCH_WEEKDAY}) % 7"
        texts = {"clockmin": f"{now} % {_DAY} / 60", "clockday": day}
    return {name: repr(expression(text)) for name, text in texts.items()}
