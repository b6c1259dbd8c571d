"""Each alert fires in its story, and no other does. Each value of a series lasts one minute."""

import json
import re
import subprocess

import pytest

from tests.peer_helpers import need
from tests.telemetry.watching import PROJECT

RULES = PROJECT / "config/prometheus/alerts.yml"
FAILED, EXCUSED, UP, ESCALATED = (
    f'roosterd_wakes_total{{method="wol",outcome="{outcome}"}}'
    for outcome in ("failed", "excused", "up", "escalated")
)
ASLEEP = 'roosterd_machines{state="asleep",group="gpu"}'
QUARANTINED = 'roosterd_machines{state="quarantined",group="gpu"}'
MISSING = 'roosterd_machines{state="missing",group="gpu"}'
MISSING_HELD = 'roosterd_missing_machines_held{group="gpu"}'
QUEUED = 'roosterd_idle_jobs{reason="queued"}'
STALLED = 'roosterd_cycle_stalled{cycle="rooster"}'
SUCCESS = 'roosterd_cycle_last_success_timestamp_seconds{cycle="negotiation"}'
DROPPED = 'roosterd_events_dropped_total{sink="mqtt"}'
SINK_FAILING = 'roosterd_event_sink_failing{sink="hook"}'
DISAGREES = 'roosterd_jobs_in_disagreement{kind="room_unused"}'
UNHEALTHY = 'roosterd_machine_conditions{condition="unhealthy"}'
ALWAYS, NEVER, JUST_NOW = "1x60", "0x60", "0x59 1"
WELL = {
    'up{job="roosterd"}': ALWAYS,
    ASLEEP: "9x60",
    SUCCESS: "0+60x60",
    UP: "0+1x60",
    **dict.fromkeys([FAILED, EXCUSED, QUARANTINED, QUEUED, STALLED, DROPPED, SINK_FAILING], NEVER),
    **dict.fromkeys(["roosterd_dry_run", "roosterd_breaker_open", "roosterd_gates_failing"], NEVER),
    **dict.fromkeys(["roosterd_reload_failed", "roosterd_store_failed"], NEVER),
}
STORIES = {
    "all is well": ({}, None),
    "no answer": ({'up{job="roosterd"}': NEVER}, "Down"),
    "a restart": ({'up{job="roosterd"}': "1x58 0 0", SUCCESS: "0+60x58 0 0"}, None),
    "another job is down": ({'up{job="other"}': NEVER}, None),
    "a stall": ({STALLED: ALWAYS}, "CycleStalled"),
    "the collector goes": ({SUCCESS: "0+60x30 1800x29"}, "CycleFailing"),
    "it never answered": ({SUCCESS: NEVER}, "CycleFailing"),
    "a full disk": ({"roosterd_store_failed": ALWAYS}, "StoreFailed"),
    "a hung disk": ({"roosterd_readings_failed": ALWAYS}, "StoreFailed"),
    "the breaker opens": ({"roosterd_breaker_open": ALWAYS}, "BreakerOpen"),
    "half the wakes fail": ({FAILED: "0+1x60"}, "ManyWakesFailing"),
    "half are excused": ({EXCUSED: "0+1x60"}, "ManyWakesFailing"),
    "a few fail among many": ({FAILED: "0+1x60", UP: "0+20x60"}, None),
    "the only two fail": ({FAILED: "0x30 2x29", UP: NEVER}, None),
    "the second method works": ({ESCALATED: "0+1x60"}, None),
    "a quarantine": ({QUARANTINED: "2x60"}, "MachineQuarantined"),
    "a quarantine is lifted": ({QUARANTINED: "2x50 0x9"}, None),
    "a machine vanishes": ({MISSING: ALWAYS, MISSING_HELD: NEVER}, "MachineMissing"),
    "a machine reboots": ({MISSING: "0x50 1x9", MISSING_HELD: NEVER}, None),
    "a held machine is unplugged": ({MISSING: ALWAYS, MISSING_HELD: ALWAYS}, None),
    "another vanishes beside it": ({MISSING: "2x60", MISSING_HELD: ALWAYS}, "MachineMissing"),
    "jobs wait for a missing machine": (
        {'roosterd_idle_jobs{reason="missing"}': "4x60", ASLEEP: NEVER},
        "JobsWaitForMissingMachines",
    ),
    "a BMC is another's": ({"roosterd_devices_in_doubt": JUST_NOW}, "WrongDevice"),
    "a namesake": ({'roosterd_machine_conditions{condition="conflict"}': JUST_NOW}, "NameConflict"),
    "a check fails": ({UNHEALTHY: ALWAYS}, "MachineUnhealthy"),
    "a check has just failed": ({UNHEALTHY: JUST_NOW}, None),
    "a startd is silent": (
        {'roosterd_machine_conditions{condition="unreachable"}': ALWAYS},
        "MachineUnhealthy",
    ),
    "an owner": ({'roosterd_machine_conditions{condition="in_use"}': JUST_NOW}, None),
    "the database is deleted": ({"roosterd_database_rewrites_total": JUST_NOW}, "DatabaseReplaced"),
    "it was deleted long ago": ({"roosterd_database_rewrites_total": ALWAYS}, None),
    "the log is not read": ({"roosterd_log_lines_dropped_total": "0+9x60"}, "LogUnread"),
    "a bug": ({'roosterd_errors_total{peer="roosterd"}': JUST_NOW}, "Bug"),
    "a startd errs": ({'roosterd_errors_total{peer="startd"}': JUST_NOW}, None),
    "jobs wait": ({QUEUED: "40x60"}, "JobsWaitWhileMachinesSleep"),
    "jobs wait for a boot": ({QUEUED: "0x50 40x9"}, None),
    "jobs wait with every machine up": ({QUEUED: "40x60", ASLEEP: NEVER}, None),
    "jobs wait in a dry run": ({QUEUED: "40x60", "roosterd_dry_run": ALWAYS}, None),
    "jobs fit nowhere": ({'roosterd_idle_jobs{reason="no_fit"}': "40x60"}, None),
    "room stays unused": ({DISAGREES: "3x60"}, "PoolDisagrees"),
    "room is used late": ({DISAGREES: "0x50 3x9"}, None),
    "a gate stays open": ({"roosterd_gates_failing": ALWAYS}, "HoldNotInForce"),
    "a gate is late": ({"roosterd_gates_failing": JUST_NOW}, None),
    "a typo stays": ({"roosterd_reload_failed": ALWAYS}, "ReloadFailed"),
    "a typo is mended": ({"roosterd_reload_failed": "0x55 1 1 1 0 0"}, None),
    "the hook fails": ({SINK_FAILING: ALWAYS}, "EventsFailing"),
    "events are dropped": ({DROPPED: "0x40 5x19"}, "EventsFailing"),
    "the hook has just failed": ({SINK_FAILING: JUST_NOW}, None),
}


def promtool(*words):
    need("promtool")
    done = subprocess.run(["promtool", *words], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


def labelled(series, story):
    """Each story is an instance, so a rule that mixes instances up is caught too."""
    own = f'instance="{story}"' + ("" if "job=" in series else ',job="roosterd"')
    return series.replace("{", f"{{{own},") if "{" in series else f"{series}{{{own}}}"


@pytest.mark.peer
def test_alerts_fire_when_they_should_and_only_then(tmp_path):
    series = [
        {"series": labelled(name, story), "values": values}
        for story, (changes, _) in STORIES.items()
        for name, values in (WELL | changes).items()
    ]
    firing = {
        "expr": 'count by (alertname, instance) (ALERTS{alertstate="firing"})',
        "eval_time": "60m",
        "exp_samples": [
            {"labels": f'{{alertname="Roosterd{alert}",instance="{story}"}}', "value": 1}
            for story, (_, alert) in STORIES.items()
            if alert
        ],
    }
    tests = [{"interval": "1m", "input_series": series, "promql_expr_test": [firing]}]
    file = tmp_path / "stories.yml"
    file.write_text(json.dumps({"rule_files": [str(RULES)], "tests": tests}))
    promtool("test", "rules", file)


@pytest.mark.peer
def test_the_scrape_example_is_valid():
    promtool("check", "config", RULES.with_name("prometheus.yml"))


def test_every_alert_has_a_story_and_is_in_the_manual():
    alerts = set(re.findall(r"alert: Roosterd(\w+)", RULES.read_text()))
    assert alerts == {alert for _, alert in STORIES.values() if alert}
    manual = (PROJECT / "docs/guide/monitoring.md").read_text()
    assert alerts == set(re.findall(r"`Roosterd(\w+)`", manual))


async def test_rules_and_panels_name_only_metrics_that_exist(daemon):
    text = RULES.read_text() + (PROJECT / "config/grafana/roosterd.json").read_text()
    served = {name for name, *_ in await daemon.scrape()}
    assert set(re.findall(r"\broosterd_(\w+)", text)) <= served
