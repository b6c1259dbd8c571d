"""The energy used, the share saved and the idle hours, as text, as CSV and as a page."""

import csv
import io
import re

import pytest

from roosterd.cli.commands.report import _print
from roosterd.control.replies.totals import IdleReason
from roosterd.core.enums.machines import Why
from roosterd.core.setting_declaration import HOUR
from roosterd.explain.intent_text import WHY
from roosterd.report import idle_advice, report_csv, report_page, use_text
from roosterd.settings.keys import KEYS, TABLES
from tests.report.steady_pool import (
    MIDNIGHT,
    SETTINGS,
    count_to,
    dry_run_site,
    report_from,
    two_hours,
    upgraded_site,
)

COLUMNS_OF_1_1_0 = (
    "scope,name,group,start,end,boots,wasted_boots,failed_wakes,other_boots,machine_hours_asleep,"
    "machine_hours_without_watts,kwh_saved,money_saved,co2_kg_saved,jobs_that_waited,wait_median,"
    "wait_p95,boot_time,currency,"
)


@pytest.fixture
def printed(capsys):
    def text_of(report):
        _print(report)
        return re.sub(" +", " ", capsys.readouterr().out)

    return text_of


def csv_text(report):
    report_csv.write(report, file := io.StringIO())
    return file.getvalue()


def csv_rows(report, scope, columns):
    rows = csv.DictReader(io.StringIO(csv_text(report)))
    return [[row[key] for key in columns.split()] for row in rows if row["scope"] == scope]


def test_the_text_gives_the_base_of_the_share_and_what_would_save_more(printed):
    text = printed(two_hours())
    assert "Share saved 40.0%" in text and "Energy used 1.2 kWh" in text
    assert "Left on, the same pool would have used 2.0 kWh, so 40.0% was saved." in text
    assert "its group has no sleep_method 4.0 0.20 0.10 Set sleep_method" in text
    assert "it is a warm spare 2.0 0.40 0.20 Lower spares" in text
    assert "old not known not known 0 2.0 0 its group has no sleep_method" in text
    assert "All this leaves out the machines that had no watts." in text
    assert "No watts is set for old." in text
    assert "too high" not in text


def test_the_text_says_that_the_share_is_too_high_without_busy_watts(printed):
    text = printed(two_hours(SETTINGS.replace("busy_watts = 300", "")))
    assert "2.0 busy machine-hours count at idle watts" in text


def test_with_no_watts_there_are_hours_and_no_energy(printed):
    report = two_hours("")
    text = printed(report)
    assert "Share saved not known" in text and "Energy used not known" in text
    assert "Machine-hours idle 6.0" in text and "The pool used" not in text
    assert "asleep: 8.0\non and idle: 6.0\nbusy: 2.0" in report_page.draw(report)


def test_the_csv_keeps_its_columns_and_has_a_row_for_each_reason():
    report = two_hours()
    assert csv_text(report).startswith(COLUMNS_OF_1_1_0)
    assert csv_rows(report, "pool", "kwh_used share_saved") == [["1.2", "0.4"]]
    assert csv_rows(report, "day", "name share_saved") == [["2027-01-20", "0.4"]]
    assert csv_rows(report, "group_idle", "name why machine_hours_idle kwh_idle") == [
        ["old", "no_sleep_method", "2.0", ""],
        ["rack", "no_sleep_method", "2.0", "0.2"],
        ["spare", "warm_spare", "2.0", "0.4"],
    ]
    assert csv_rows(report, "pool_idle", "advice")[1][0].startswith("Lower spares")
    assert len(csv_rows(report, "day_idle", "why")) == 2
    assert ["r2", "2.0"] in csv_rows(report, "machine", "name machine_hours_idle")
    assert csv_rows(report, "without_watts", "name") == [["old"]]


def test_the_page_stacks_each_day_and_keeps_text_as_text():
    report = two_hours()
    report.currency = "<b>EUR"
    report.most_idle[0].name = "<b>old"
    page = report_page.draw(report)
    assert "01-20\nsaved: 0.8\nused while idle: 0.6\nused while busy: 0.6" in page
    assert "<dt>Share saved</dt><dd>40.0%</dd>" in page and "Lower spares" in page
    assert "&lt;b&gt;old" in page and "<b>" not in page
    assert "question mark" not in page


def test_every_form_says_what_an_earlier_release_did_not_count(printed, tmp_path):
    site = upgraded_site(tmp_path)
    site.run(HOUR)
    report = report_from(site, 0)
    text = printed(report)
    for label in ("Share saved", "Energy used", "Money spent", "Machine-hours idle"):
        assert f"{label} not known" in text
    assert re.search(r"The pool used [\d.]+ kWh from 2025-10-\d\d \d\d:\d\d on\.", text)
    assert "Where the next saving is, from 2025-10-" in text and "Use by group" not in text
    assert csv_rows(report, "pool", "kwh_used share_saved machine_hours_idle") == [["", "", ""]]
    assert len(csv_rows(report, "not_known", "end")) == 1
    assert csv_rows(report, "known_part", "kwh_used") == [[str(report.known_part.kwh_used)]]
    page = report_page.draw(report)
    assert "used while idle: not known" in page and "question mark" in page
    assert Why.NO_SLEEP_METHOD in idle_advice.json_fields(report)["reason_words"]


@pytest.mark.slow
def test_no_form_of_a_dry_run_claims_a_saving(printed):
    site = dry_run_site()
    count_to(site, MIDNIGHT + 2 * HOUR)
    report = report_from(site)
    text = printed(report)
    assert "Share saved none in a dry run" in text and "Energy saved 0 kWh" in text
    assert "Left on" not in text and "This is a dry run" in text
    assert csv_rows(report, "pool", "dry_run kwh_saved share_saved") == [["True", "0.0", ""]]
    assert "Power saved" not in report_page.draw(report)


def test_the_lesser_reasons_share_a_row_so_that_the_table_adds_up():
    report = two_hours()
    report.idle_reasons = [IdleReason(why, 1.0, 2.0, None) for why in [None, *Why][:10]]
    rows = use_text.idle_table(report).rows
    assert "standby" in rows[0][0]
    assert (len(rows), rows[-1][:4]) == (7, ["of other reasons", "4.0", "8.0", "-"])


def test_every_code_has_its_words_and_advice_that_names_only_real_settings():
    known = {*KEYS, *(name for table in TABLES.values() for name in table)}
    for why in Why:
        words = idle_advice.words_for(why)
        assert words["text"] == WHY[why].text and words["advice"]
        assert set(re.findall(r"\b[a-z]+(?:[._][a-z]+)+\b", words["advice"])) <= known
