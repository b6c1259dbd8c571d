"""The checks on made-up configuration. end_to_end/test_policies.py fires each on a real pool."""

import re

import pytest

from roosterd.condor.diagnostics import DaemonConfig, Knob, PoolPolicy, SlotPolicy
from roosterd.condor.worker.negotiator.policy_config import parse_dump
from roosterd.condor.worker.negotiator.preemption import preemption_config
from roosterd.core.classads.ad import Ad
from roosterd.doctor.policy import examine

DEFAULTS = {
    "MINUTE": Knob("60", "60"),
    "HOUR": Knob("3600", "3600"),
    "PREEMPTION_REQUIREMENTS": Knob("False", "False"),
}
EARLY = {"NEGOTIATOR_CONSIDER_EARLY_PREEMPTION": "true"}
PSLOT = {"ALLOW_PSLOT_PREEMPTION": "true"}
PARTITIONABLE = "PartitionableSlot = true; PslotRollupInformation = true;"
RETIRES = "MaxJobRetirementTime = 3600; MachineMaxVacateTime = 10 * 60;"


def config(owner, daemon, settings):
    raw = {name: knob.raw for name, knob in DEFAULTS.items()} | settings

    def expand(text):
        return re.sub(r"\$\((\w+):?(.*?)\)", lambda use: expand(raw.get(use[1], use[2])), text)

    own = {n.upper(): Knob(text, expand(text), "site.conf, line 1") for n, text in settings.items()}
    return DaemonConfig(owner, daemon, DEFAULTS | own)


def problems(negotiator=None, startd=None, slot=""):
    configs = [config("cm", "NEGOTIATOR", negotiator or {}), config("n1", "STARTD", startd or {})]
    slots = [SlotPolicy.of(Ad.parse(f'[Machine = "n1"; {slot}]'))]
    findings = examine(PoolPolicy(configs, slots, preemption=preemption_config(configs[0].value)))
    return {finding.check: finding for finding in findings if finding.level != "ok"}


@pytest.mark.parametrize(
    ("expression", "wrong"),
    [
        ("(time() - JobStart) > MinRunTimeHours * 60", True),
        ("TotalJobRunTime > (60 * MY.min_hours)", True),
        ("CurrentTime - JobStart > ($(MIN_HOURS)) * $(MINUTE) && Cpus > 1", True),
        ("$(Age) > $(Guarantee)", True),
        ("time() - JobStart > MinRunTime", True),
        ("time() - JobStart > MinRunTimeHours * 60 * 60", False),
        ("time() - JobStart > 60 * (MinRunTimeHours * $(MINUTE))", False),
        ("time() - JobStart > (MinRunTimeHours * 60 + 5) * 60", False),
        ("time() - JobStart > MinRunTime * 60", False),
        ("time() - JobStart > $(HOUR) * 60", False),
        ("time() - JobStart > MinRunTimeMinutes * 60", False),
        ("(time() - JobStart) / 60 > MinRunTimeHours * 60", False),
        ("ClockMin > OpeningHour * 60 && TotalJobRunTime > 5", False),
    ],
)
def test_hours_taken_as_minutes(expression, wrong):
    macros = {"MIN_HOURS": "2", "Age": "(time() - JobStart)", "Guarantee": "$(MIN_HOURS) * 60"}
    found = problems(
        {"PREEMPTION_REQUIREMENTS": expression, **macros}, slot="MinRunTime = MinRunTimeHours * 60"
    )
    assert list(found) == ["policy_hours"] * wrong


def test_a_retirement_time_is_in_seconds_without_any_comparison():
    found = problems(startd={"MAXJOBRETIREMENTTIME": "int(MinRunTimeHours * 60)"})
    assert "on n1 (site.conf, line 1) takes MinRunTimeHours * 60" in found["policy_hours"].message


def test_a_sleeper_is_checked_by_its_ad():
    sleeper = SlotPolicy.of(Ad.parse('[Machine = "n9"; MaxJobRetirementTime = Hours * 60]'))
    findings = examine(PoolPolicy([config("cm", "NEGOTIATOR", {})], [sleeper]))
    assert [f.check for f in findings if "n9" in f.message] == ["policy_hours"]


def test_a_macro_that_is_gone_is_an_error_when_the_rest_does_not_parse():
    found = problems({"PREEMPTION_REQUIREMENTS": "$(Old)", "Old": "$(ActivationTimer) > 60"})
    assert found["policy_macros"].level == "error"
    assert "POLICY_EXPR_FRAGMENTS" in found["policy_macros"].fix
    assert problems(startd={"START": "$(Typo) -1 < 0"})["policy_macros"].level == "warning"


def test_a_macro_with_a_default_or_an_empty_value_is_defined():
    assert not problems(startd={"START": "$(Open:true) $(More)", "More": ""})


@pytest.mark.parametrize(
    ("negotiator", "startd", "slot", "checks"),
    [
        ({}, {}, RETIRES + PARTITIONABLE, []),
        (EARLY, {}, RETIRES, ["policy_vacate_time"]),
        ({}, {"PREEMPT": "LoadAvg > 1"}, RETIRES, ["policy_vacate_time"]),
        (EARLY, {}, RETIRES + "MaxJobRetirementTime = 3600 + MachineMaxVacateTime", []),
        (EARLY, {}, RETIRES + "MachineMaxVacateTime = 0", []),
        (EARLY | PSLOT, {}, RETIRES + PARTITIONABLE, ["policy_early_preemption"]),
        (EARLY | PSLOT, {}, PARTITIONABLE + "MaxJobRetirementTime = 0", []),
        ({}, {}, 'Rank = Owner == "bob"', []),
        ({"PREEMPTION_REQUIREMENTS": "False"}, {}, 'Rank = Owner == "bob"', ["policy_rank"]),
        ({"NEGOTIATOR.PREEMPTION_REQUIREMENTS": "x"}, {}, "Rank = TARGET.Vip", ["policy_rank"]),
        ({"PREEMPTION_REQUIREMENTS": "False"}, {}, "Rank = Speed * 2; Speed = 3", []),
    ],
)
def test_knobs_that_work_against_each_other(negotiator, startd, slot, checks):
    assert list(problems(negotiator, startd, slot)) == checks


def test_what_was_not_read_is_not_called_fine():
    (finding,) = examine(PoolPolicy(unread=["this host: no answer"]))
    assert (finding.check, finding.level) == ("policy_readable", "warning")


def test_a_dump_with_defaults_and_several_lines():
    dump = (
        "# Configuration from machine: cm\n"
        "Hour = 3600\n # at: <Default>\n # expanded: 3600\n # default: 3600\n"
        "START @=end\n   a &&\n   $(Hour)\n@end\n # at: f, line 3\n # expanded: \n"
        " #     a &&\n #     3600\n"
        "EMPTY = \n # at: f, line 9\n # expanded: \n"
    )
    assert parse_dump(dump) == {
        "HOUR": Knob("3600", "3600"),
        "START": Knob("a && $(Hour)", "a && 3600", "f, line 3"),
        "EMPTY": Knob("", "", "f, line 9"),
    }
