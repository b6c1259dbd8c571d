from datetime import UTC, datetime

import pytest

from roosterd.errors import ConfigError
from roosterd.simulation.settings import configured

WINDOW = '[[window]]\nname = "w"\ntimezone = "Europe/Berlin"\nno_jobs = true\n'
DAY = 'start = "08:00"\nend = "18:00"\n'


def coming(keys, after, count=2):
    """Returns the next times of the window, in UTC."""
    (entry,) = configured(WINDOW + keys).policy([]).calendar
    now, found = datetime.fromisoformat(f"{after}T00:00Z").timestamp(), []
    while len(found) < count and (span := entry.first_ending_after(now)):
        start, end = (datetime.fromtimestamp(at, UTC) for at in span)
        found.append(f"{start:%m-%d %H:%M} for {(end - start).total_seconds() / 3600:g}")
        now = span.end
    return found


@pytest.mark.parametrize(
    ("keys", "after", "times"),
    [
        (DAY + 'days = "mon-fri"', "2027-03-26", ["03-26 07:00 for 10", "03-29 06:00 for 10"]),
        ('start = "22:00"\nend = "6am"', "2027-03-27", ["03-26 21:00 for 8", "03-27 21:00 for 7"]),
        (
            'start = "Fri 18:00"\nend = "mon 7:00"',
            "2027-10-29",
            ["10-29 16:00 for 62", "11-05 17:00 for 61"],
        ),
        (
            'start = "02:30"\nend = "04:00"',
            "2027-03-28",
            ["03-28 01:30 for 0.5", "03-29 00:30 for 1.5"],
        ),
        (
            'start = "02:30"\nend = "03:00"',
            "2027-03-28",
            ["03-29 00:30 for 0.5", "03-30 00:30 for 0.5"],
        ),
        (
            'start = "02:30"\nend = "04:00"',
            "2027-10-31",
            ["10-31 00:30 for 2.5", "11-01 01:30 for 1.5"],
        ),
        ('days = "sun"', "2027-10-30", ["10-30 22:00 for 25", "11-06 23:00 for 24"]),
        (
            DAY + 'holidays = [2027-12-23, "2027-12-24..2028-01-02"]',
            "2027-12-22",
            ["12-22 07:00 for 10", "01-03 07:00 for 10"],
        ),
        (
            DAY + 'dates = "2027-05-03 to 2027-05-09"\ndays = "tue"',
            "2027-01-01",
            ["05-04 06:00 for 10"],
        ),
        (
            DAY + 'rrule = "freq=monthly;byday=1SA"',
            "2027-01-03",
            ["02-06 07:00 for 10", "03-06 07:00 for 10"],
        ),
        (
            DAY + 'rrule = "FREQ=WEEKLY;INTERVAL=2;BYDAY=MO"\ndates = "2027-01-04..2027-12-31"',
            "2027-01-20",
            ["02-01 07:00 for 10", "02-15 07:00 for 10"],
        ),
        (
            "start = 2027-07-01T08:00:00\nend = 2027-07-03T08:00:00Z",
            "2027-01-01",
            ["07-01 06:00 for 50"],
        ),
    ],
)
def test_a_window_keeps_the_time_on_the_wall(keys, after, times):
    assert coming(keys, after) == times


@pytest.mark.parametrize(
    "days",
    ['"Mon - Fri"', '"weekdays"', '["MO", "Tues", "wed.", "Thursday", "fri"]', '"mon to fri"'],
)
def test_days_are_read_as_people_write_them(days):
    times = coming(f"start = 08:00:00\ndays = {days}", "2027-01-04", 6)
    assert [time[3:5] for time in times] == ["04", "05", "06", "07", "08", "11"]


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ('start = "25:00"', "start: '25:00' is not a time"),
        ('days = "mon-fry"', "days: 'fry' is not a day"),
        ('holidays = "24.12.2027"', "holidays: '24.12.2027' is not a date"),
        ('rrule = "FREQ=SECONDLY"', "is not a rule for days"),
        ('rrule = "FREQ=DAILY;FREQ=SECONDLY"', "has one part twice"),
        ('rrule = "FREQ=DAILY;BYMINUTE=1,2"', "is not a rule for days"),
        ('rrule = "FREQ=DAILY\\nRRULE:FREQ=SECONDLY"', "is not a rule for days"),
        ('rrule = "FREQ=DAILY;BYMONTH=2;BYMONTHDAY=30;UNTIL=20300101"', "fits no day"),
        ('rrule = "FREQ=DAILY;INTERVAL=7;BYDAY=TU"\ndates = "2027-01-04..2027-12-31"', "fits no"),
        (f'rrule = "FREQ=DAILY;BYSETPOS={"1," * 200}1"', "over 300 characters"),
        (
            "".join(f'[[hold]]\nreason = "r"\nhosts = "x{n}-[1-99999]"\n' for n in range(11)),
            "over 1,000,000 hosts in all",
        ),
        (
            "".join(f'[[window]]\nname = "{n}"\nrrule = "FREQ=DAILY"\n' for n in range(201)),
            "over 200 rrules",
        ),
        ('rrule = "FREQ=WEEKLY;INTERVAL=2;BYDAY=MO"', "give the range in dates"),
        ('start = "Sat 06:00"\ndays = "mon"', "only once"),
        ('start = "2027-02-01 08:00"\nend = "2027-01-01 08:00"', "not after its start"),
        ('hosts = "@nowhere"', "there is no group"),
        ('hosts = "@state:up"', "only a command"),
        (WINDOW, "there is already a window w"),
        ('[[window]]\nname = "idle"', "changes nothing"),
        ('[[window]]\nname = "x"\nkeep_on = true\ntimezone = "Berlin"', "Europe/Berlin"),
    ],
    ids=lambda text: text[:50],
)
def test_a_window_that_makes_no_sense_is_refused(keys, cause):
    with pytest.raises(ConfigError) as refusal:
        configured(WINDOW + keys)
    assert cause in str(refusal.value)


@pytest.mark.slow
@pytest.mark.parametrize(
    "cap", ["[rooster]", '[[window]]\nname = "w"', '[[group]]\nname = "g"\nhosts = "other"']
)
def test_a_cap_where_no_machine_has_watts_fails_the_check(stopped_daemon, cap):
    given = stopped_daemon.config_file.read_text()
    stopped_daemon.config_file.write_text(f"{given}{cap}\nmax_watts = 250\n")
    refused = stopped_daemon.cli("config", "check")
    assert (refused.returncode, "no machine under this cap has watts" in refused.stderr) == (
        2,
        True,
    )
    stopped_daemon.config_file.write_text(f"{given}{cap}\nmax_watts = 250\n[wake]\nwatts = 90")
    assert stopped_daemon.cli("config", "check").returncode == 0
