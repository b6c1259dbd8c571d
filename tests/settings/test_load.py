import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from roosterd.core.policy import Policy
from roosterd.power.bmc import BmcSettings
from roosterd.power.registry import CAPABILITIES
from roosterd.settings import reference
from roosterd.settings.load import state_dir

ROOT = Path(__file__).parents[2]
LOGIN = 'bmc_user = "admin"\nbmc_password_file = "pw"\n'
GROUP = '[[group]]\nname = "g"\nhosts = "n[1-2]"\n'


def test_the_shipped_file_gives_the_defaults_and_its_examples_are_valid(site):
    text = (ROOT / "config/roosterd.toml").read_text()
    assert site.load(text).policy([]) == Policy(capabilities=CAPABILITIES)
    examples = re.sub(r"(?m)^# (\[|(?!inventory)\w+ = )", r"\1", text)
    host = site.load(examples, secrets=False).hosts({"node007.site": ""})["node007.site"]
    assert (host.rules.timeout, host.values()["bmc"]) == (1800, "node007-ipmi")


def test_the_reference_is_current():
    assert (ROOT / "docs/reference/settings.md").read_text() == reference.markdown()


def test_the_reference_a_reload_and_config_set_agree_on_what_needs_a_restart(site):
    marked = re.findall(r"(?m)^\| `(\w+)` \|.*\| restart \|", reference.markdown())
    assert marked == ["state_dir", "dry_run", "follow_negotiator"]
    old = site.load()
    new = site.load(
        'state_dir = "s"\ndry_run = true\npool.follow_negotiator = "never"\nmetrics.listen = ""'
    )
    late = [change.key for change in new.changes_from(old) if change.needs_restart]
    assert [key.rpartition(".")[2] for key in late] == marked
    assert all("needs a restart" in site.refusal("", {key: "x"}) for key in late)


@pytest.mark.slow
def test_each_source_beats_the_next(site, knobs, monkeypatch):
    knobs("ROOSTER.ROOSTER_INTERVAL = 7*60\nROOSTER_MAX_UNHIBERNATE = 3\n")
    monkeypatch.setenv("ROOSTERD_ROOSTER__TICK", "3")
    monkeypatch.setenv("ROOSTERD_ROOSTER_MAX_BOOTING", "6")
    toml = "[rooster]\nmax_unhibernate = 4\nmax_booting = 5\n"
    rows = {row.key: row[1:] for row in site.load(toml, {"rooster.tick": "9s"}).rows()}
    assert rows["rooster.interval"] == ("7m", "ROOSTER_INTERVAL")
    assert rows["rooster.max_unhibernate"] == ("4", str(site.file))
    assert rows["rooster.max_booting"] == ("6", "ROOSTERD_ROOSTER_MAX_BOOTING")
    assert rows["rooster.tick"] == ("9s", "config set")
    assert rows["wake.methods"] == ('["wol"]', "default")


@pytest.mark.parametrize(
    ("toml", "said"),
    [
        ("[wake]\ntimout = 1", "did you mean timeout?"),
        ("[wake]\nsleep_after = 1", "belongs in [[group]] or [[host]]"),
        ("[wake]\ntimeout = 15m", "roosterd.toml:2: is not TOML"),
        ('[wake]\ntimeout = "15 months"', "not a duration"),
        ("[wake]\nmax_failures = true", "needs a number"),
        ("[wake]\nmax_failures = 0", "wake.max_failures: 0 will not do"),
        ('[wake]\nbmc_password = "x"', "bmc_password_file"),
        ('[wake]\nmethods = "ipmi"', "ipmi needs bmc and bmc_user"),
        ('[group]\nname = "g"', "write it as [[group]]"),
        ('[rooster]\nrank = "1; 2"', "not a ClassAd expression"),
        ("[events]\nmqtt = true", "need a broker"),
        (GROUP + 'methods = ["ipmi"]', "roosterd.toml:1: n[1-2]: the method ipmi needs"),
        (GROUP + LOGIN + 'bmc = "one"', "n2 has the BMC one, as has n1"),
        (GROUP + 'bmc = "{host.__class__}"', "not a placeholder"),
        (GROUP + 'bmc = "{number:9999999}"', "bad format"),
        (GROUP + 'bmc = "10.0.0.{number:03}"', "unpadded"),
        (GROUP + 'bmc = "http://{host}"', "use https://"),
        (GROUP + "power_cycle = true", "power_cycle needs"),
        (GROUP + 'sleep_method = "command"', "needs shutdown_command"),
        (GROUP + 'sleep_after = "5m"', "needs a sleep_method"),
        (GROUP + GROUP.replace('"g"', '"h"'), "n1 has the group h, but g at roosterd.toml:1"),
    ],
)
def test_a_mistake_is_named(site, toml, said):
    assert said in site.refusal(toml)


def test_the_sources_of_one_section_are_merged_key_by_key(site, monkeypatch):
    monkeypatch.setenv("roosterd_log_format", "JSON")
    monkeypatch.setenv("ROOSTERD_WAKE__METHODS", "wol")
    toml = '\ufeff[log]\nlevel = "error"\nformat = 7\n[wake]\nmethods = ["ipmi", "wol"]\n'
    rows = {row.key: row[1:] for row in site.load(toml).rows()}
    assert rows["log.level"] == ("error", str(site.file))
    assert rows["log.format"] == ("json", "roosterd_log_format")
    assert rows["wake.methods"] == ('["wol"]', "ROOSTERD_WAKE__METHODS")


def test_a_bad_value_is_blamed_on_the_source_that_wins(site, monkeypatch):
    monkeypatch.setenv("ROOSTERD_WAKE_TIMEOUT", "soon")
    toml = '[wake]\ntimeout = "never"'
    assert site.refusal(toml).startswith("ROOSTERD_WAKE_TIMEOUT: wake.timeout: 'soon'")
    assert site.refusal(toml, {"wake.timeout": "x"}).startswith("config set: wake.timeout: 'x'")


def test_the_stock_sources_of_the_library_have_no_say(site, monkeypatch):
    for name in ("HOST", "DRY_RUN", "LOG", "STATE_DIR", "SOURCES"):
        monkeypatch.setenv(name, "true")
    site.write(".env", "ROOSTERD_DRY_RUN=true\nDRY_RUN=true\n")
    monkeypatch.chdir(site.path)
    assert {row.source for row in site.load().rows()} == {"default"}


def test_all_mistakes_are_told_at_once(site, monkeypatch):
    monkeypatch.setenv("ROOSTERD_WAKE_TIMOUT", "1")
    said = site.refusal('[log]\nlevel = "loud"', {"wake.command": "rm", "state_dir": "/x"})
    assert len(said.splitlines()) == 4
    assert "did you mean ROOSTERD_WAKE__TIMEOUT?" in said


def test_the_state_directory_is_found_in_a_broken_file(site):
    assert state_dir(site.write("x.toml", 'state_dir = "s"\n[wake\n')) == site.path / "s"


def test_a_credential_comes_first_and_its_change_is_told_without_its_value(site, monkeypatch):
    (site.path / "run").mkdir()
    site.write("run/pw", "swordfish1\r\n")
    monkeypatch.setenv("CREDENTIALS_DIRECTORY", str(site.path / "run"))
    toml = GROUP + LOGIN + 'bmc = "{host}-b"\n'
    old = site.load(toml)
    assert old.hosts(["n1"])["n1"].settings(BmcSettings).password.get_secret_value() == "swordfish1"
    site.write("run/pw", "swordfish2")
    new = site.load('state_dir = "/s"\n' + toml.replace("1-2", "1-3"))
    changes = new.changes_from(old)
    assert {"secret changed", "n3"} < {change.new for change in changes}
    assert [change.key for change in changes if change.needs_restart] == ["state_dir"]
    assert "swordfish" not in repr([changes, new, new.rows(), new.hosts(["n1"])])


@pytest.mark.slow
def test_loading_imports_no_library_of_a_power_method(site):
    check = (
        "import sys; from roosterd.settings.load import load\n"
        "assert not {'pydantic', 'pydantic_settings', 'asyncio'} & sys.modules.keys()\n"
        "load(None); from roosterd.power.registry import BACKENDS\n"
        "slow = {'pyghmi', *(name for each in BACKENDS.values() for name in each.libraries)}\n"
        "assert not {'aiomqtt', 'paho', *slow} & sys.modules.keys()"
    )
    env = os.environ | {"ROOSTERD_CONFIG": str(site.write("empty.toml", ""))}
    subprocess.run([sys.executable, "-c", check], check=True, env=env)


def test_the_arguments_of_a_command_are_never_shown(site):
    old = site.load(GROUP + 'cut_command = "cut t0ken1"')
    new = site.load(GROUP + 'cut_command = "cut t0ken2"\n[events]\nhook = "tell t0ken3"')
    changes = new.changes_from(old)
    assert len(changes) == 3
    assert "t0ken" not in repr([changes, new.rows()])


@pytest.mark.parametrize(
    ("toml", "begins"),
    [
        ('[[group]]\nname = "g"\n\nhosts = "n1"\ntimeout = "soon"', "roosterd.toml:5: timeout in"),
        ('[[host]]\nname = "a"\n[[host]]\nname = "b"\n"macc" = 1', "roosterd.toml:5: unknown key"),
        ('[wake]\nrepeat = "1s"\n[rooster] # limits\n\ntick = -1', "roosterd.toml:5: rooster.tick"),
        ("[log]\n\nlevle = 1", "roosterd.toml:3: unknown key levle in [log]"),
        ('[[window]]\nname = "w"\nkeep_on = true\ndays = "fry"', "roosterd.toml:4: days"),
    ],
)
def test_an_error_names_the_line_of_its_key(site, toml, begins):
    assert site.refusal(toml).startswith(begins)


def test_a_key_of_another_table_is_suggested_only_for_a_slip(site):
    assert "did you mean" not in site.refusal("[mqtt]\n[log]\nporridge = 1")
    assert "did you mean priority?" in site.refusal('[[group]]\nname = "g"\npriorty = 1')


@pytest.mark.parametrize(
    ("keys", "tls", "port"),
    [
        ('host = "broker.example.org"', True, 8883),
        ('host = "192.0.2.1"\nport = 1884', True, 1884),
        ('host = "broker.example.org"\ntls = false', False, 1883),
        ('host = "127.0.0.1"', False, 1883),
        ('host = "LocalHost"', False, 1883),
    ],
)
def test_the_brokers_password_leaves_this_host_in_clear_only_on_request(site, keys, tls, port):
    mqtt = site.load(f'[mqtt]\nuser = "u"\npassword_file = "pw"\n{keys}').settings.mqtt
    assert (mqtt.tls, mqtt.port) == (tls, port)
