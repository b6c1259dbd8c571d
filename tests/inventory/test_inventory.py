from contextlib import suppress

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from roosterd.errors import ConfigError, HostError
from roosterd.inventory.hostlist import expand, fold, resolve
from roosterd.power.bmc import BmcSettings
from roosterd.power.mqtt import PlugSettings
from roosterd.power.redfish import RedfishSettings
from roosterd.settings.keys import ARRAYS, KEYS, TABLES

MAC = "02:00:5e:10:00:01"
BMC = 'methods = ["wol", "ipmi"]\nbmc = "{host}-b"\nbmc_user = "u"\nbmc_password_file = "pw"\n'
fuzz = settings(max_examples=60, deadline=None, suppress_health_check=list(HealthCheck))


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("ethers", "# mac\thost\n2:0:5e:10:0:1\tN1 # old\n+\n"),
        (
            "n.csv",
            '\ufeffFarm;;\r\n\r\nMAC Address;Host Name;BMC MAC\r\n0200.5E10.0001;"n1";x\r\n;;',
        ),
        ("n.csv", f"Hosts\nname, mac, bmc\n n1 , {MAC}, n/a\nname, mac, bmc\n"),
        ("n.tsv", "Node\tMAC (eth0)\rn1\t02-00-5E-10-00-01\r"),
    ],
)
def test_files_are_read_as_people_save_them(site, name, text):
    site.write(name, text)
    config = site.load(f'inventory = ["{name}"]')
    assert config.inventory.names == ("n1",)
    assert config.policy(["n1.example.org"]).rules["n1.example.org"].mac == MAC


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("name,mac\nn1,2.0E+10", "n.csv:2: '2.0E+10' is not a network card's MAC"),
        (f"name,mac\nn1,{MAC}\nn2,{MAC}", "n.csv:3: n2 has the MAC"),
        (f"name,mac\nn1,{MAC}\nn1.a,02:00:00:00:00:02", "n.csv:3: n1.a has the mac"),
        ('name,notes\nn1,"open\nn2,x', "n.csv:2: a cell never ends"),
        ("name\nn1.a\nn1.b\nn1", "n.csv:4: n1 may be n1.a or n1.b"),
        ("name,mac 1,mac 2\n", "rename all but one"),
        (f"n1,{MAC}", "no header"),
        ("name\nn1".encode("utf-16"), "save the file as UTF-8"),
    ],
)
def test_a_bad_row_is_named(site, text, said):
    site.write("n.csv", text)
    assert said in site.refusal('inventory = ["n.csv"]')


def test_an_ad_cannot_steer_the_bmc(site):
    config = site.load(f'[wake]\n{BMC}[[host]]\nname = "n1"\nmac = "{MAC}"')
    hosts = config.hosts(["n1.evil.example", "stranger"])
    assert hosts["n1.evil.example"].settings(BmcSettings).address == "n1-b"
    assert hosts["n1.evil.example"].rules.reporter == "ipmi"
    stranger = hosts["stranger"]
    for record in (BmcSettings, RedfishSettings):
        assert (stranger.settings(record).address, stranger.settings(record).password) == ("", None)
    assert stranger.rules.methods == ("wol",)


def test_a_short_name_that_fits_two_machines_serves_neither_but_holds_both(site):
    config = site.load(
        f'[wake]\n{BMC}cut_command = "cut {{short}}"\n[[host]]\nname = "n1"\nmac = "{MAC}"\n'
        '[[hold]]\nhosts = "N1"\nreason = "fan"\nend = "2030-01-01T00:00Z"'
    )
    for host in config.hosts(["n1.a", "n1.b"]).values():
        assert (host.rules.mac, host.values()["bmc"], host.values()["cut_command"]) == (
            None,
            "",
            (),
        )
        assert "n1.a or n1.b" in host.problem
        assert [(h.until, h.file) for h in host.rules.holds] == [(1893456000, str(site.file))]


def test_templates_take_columns_presets_and_the_files_spelling(site):
    site.write("n.csv", "name,group,Rack U,bmc\nR2n007,G,4,10.0.0.7\n")
    config = site.load(
        'inventory = ["n.csv"]\n[mqtt]\nhost = "b"\n[[group]]\nname = "g"\nmethods = ["mqtt"]\n'
        'plug_preset = "zigbee2mqtt"\nplug = "{host}-{number1}-{number:02}-{rack_u}"\n'
        'bmc = "https://{bmc}:8443/"\npower_cycle = true'
    )
    host = config.hosts(["r2n007"])["r2n007"]
    plug, bmc = host.settings(PlugSettings), host.settings(RedfishSettings)
    assert plug.command_topic == "zigbee2mqtt/R2n007-2-07-4/set"
    assert (plug.on, host.rules.group) == ('{"state": "ON"}', "g")
    assert (bmc.url, bmc.ipmi_address) == ("https://10.0.0.7:8443", ("10.0.0.7", 623))


def test_ranges_resolve_to_known_machines():
    known = ["n01.a", "n02.a", "n02.b", "gpu1"]
    assert resolve(["N01", "n[01-02].a gpu1.a"], known) == ["n01.a", "n02.a", "gpu1"]
    assert fold(expand("n[01-04]!n03")) == "n[01-02,04]"
    for text, said in [("n02", "n02.a or n02.b"), ("gpu", "mean gpu1"), ("n[1-9999999]", "spans")]:
        with pytest.raises(HostError, match=said):
            resolve([text], known)


def pieces(*some):
    return st.lists(st.sampled_from(some) | st.text(max_size=2), max_size=12).map("".join)


@pytest.mark.slow
@fuzz
@given(pieces(*"n[]-,/!&^@*%.019 ", "[1-3]", "9" * 30, "/0"))
def test_any_range_gives_names_or_a_host_error(text):
    with suppress(HostError):
        names = expand(text)
        assert not names or set(expand(fold(names))) == set(names)


@pytest.mark.slow
@fuzz
@given(st.sampled_from(["n.csv", "ethers"]), pieces(*',;\t\n"#', "name", "mac", "bmc", "n1", MAC))
def test_any_inventory_gives_hosts_or_a_config_error(site, name, text):
    site.write(name, text)
    with suppress(ConfigError):
        config = site.load(f'inventory = ["{name}"]')
        assert set(config.hosts(config.inventory.names)) == set(config.inventory.names)


VALUES = ["0", "-1", "1e999", "true", "[]", "[1]", "{}", '""', '"\\u0000"', "0001-01-01", "'{a'"]
VALUES += ["'['", "'[\"\\ud800\"]'", "'~x/y'", "'{number:02x}'", "'a:b'", "9" * 400, "[['a']]"]
NEEDED = {"group": {"name": "'g'", "hosts": "'n1'"}, "host": {"name": "'n1'"}}
NEEDED["hold"] = {"hosts": "'n1'", "reason": "'r'"}


@pytest.mark.slow
def test_any_value_of_any_key_loads_or_is_a_config_error(site):
    files = [f"{key} = {value}" for key in KEYS for value in VALUES] + [
        f"[[{array}]]\n"
        + "\n".join(f"{k} = {v}" for k, v in (NEEDED[array] | {key: value}).items())
        for array in ARRAYS
        for key in TABLES[array]
        for value in VALUES
    ]
    for text in files:
        with suppress(ConfigError):
            config = site.load(text)
            assert config.changes_from(config) == []
            assert "n1" in config.policy(["n1"]).rules


def test_a_preset_for_the_pool_asks_nothing_of_machines_without_a_plug(site):
    config = site.load('[wake]\nplug_preset = "tasmota"\n[[group]]\nname = "g"\nhosts = "n1"')
    host = config.hosts(["n1"])["n1"]
    assert (host.problem, host.settings(PlugSettings).command_topic) == ("", "")


def test_a_command_gets_the_name_of_a_machine_that_no_file_names(site):
    hosts = site.load('[wake]\ncommand = "wake {short}"').hosts(["n1.a", "n2.a"])
    assert [host.values()["command"] for host in hosts.values()] == [("wake", "n1"), ("wake", "n2")]
