import pytest

from roosterd.errors import ConfigError


def test_hosts_have_their_own_variables_and_those_of_their_groups(load):
    found = load("ansible.ini")
    others = ["b08", "b10", "b12", "ran1", "ran2", "rbn1", "rbn2"]
    assert found.macs == {"a1": "00:01", "a2": "00:02"} | dict.fromkeys(others)
    inherited = {name: f"{name}-bmc" for name in ("a1", *others)}
    assert found.bmcs == inherited | {"a2": "198.51.100.2", "b10": "b10-gpu"}
    assert set(found.groups.values()) == {"default"}
    assert found.notes.endswith("and not by their ansible_host: b10")


def test_a_group_without_hosts_takes_those_of_ansibles_group(load):
    groups = load("ansible.ini", toml='[[group]]\nname = "GPU"').groups
    assert [name for name, group in groups.items() if group == "GPU"] == ["a2", "b10"]
    with pytest.raises(ConfigError, match="a2 has the group"):
        load("ansible.ini", toml='[[group]]\nname = "gpu"\n[[group]]\nname = "pool"')


def test_any_variable_is_a_placeholder(load):
    found = load("hosts", "a1 lom=198.51.100.1", toml='[wake]\nbmc = "{lom}"')
    assert found.bmcs == {"a1": "198.51.100.1"}


def test_a_host_that_is_an_address_gives_that_address_a_mac(load):
    found = load("hosts", "[w]\n192.0.2.1 mac=02:00:5e:00:00:01 ansible_user=root")
    assert (found.macs, found.by_address) == ({}, {"192.0.2.1": "00:01"})


@pytest.mark.parametrize(
    ("variables", "mac", "note"),
    [
        ("eth0_mac=02:00:5e:00:00:01 eth1_mac=02:00:5e:00:01:01", None, "several cards"),
        ("mac=\"{{ lookup('file', 'x') }}\"", None, "templates that roosterd does not work out"),
        ("nic=02:00:5e:00:00:01", None, "unless one is renamed to mac: nic"),
        ("mac=02:00:5e:00:01:01\na1 mac=02:00:5e:00:00:01", "00:01", "the last counts: mac of a1"),
    ],
)
def test_a_mac_that_is_in_doubt_is_noted(load, variables, mac, note):
    found = load("hosts", f"[w]\na1 {variables}")
    assert found.macs == {"a1": mac}
    assert note in found.notes


def test_variables_in_other_files_are_noted(site, load):
    (site.path / "host_vars").mkdir()
    assert load("hosts", "[w]\na1").notes.endswith("are not read: host_vars")


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("a1 password=open sesame", "f:2: has a word that is not variable=value"),
        ('a1 password="sesame', "f:2: a value never ends"),
        pytest.param("a1 key=" + "x" * 20_000, "f:2: is over 16,384 characters", id="long"),
        ("a[9:1]", "f:2: [9:1] is not a range"),
        ("a[1:999999999]", "spans more than 100,000 hosts"),
        ("a1 mac=02:00:5e", "f:2: '02:00:5e' is not a network card's MAC"),
        ("a1 bmc=x ipmi_host=y", "f:2: bmc and ipmi_host may each be the bmc"),
        ("[w:hostvars]", "f:2: :hostvars is not known"),
        ("[w:children]\nx\n[x:children]\nw", "are their own children"),
    ],
)
def test_a_mistake_gets_its_line_and_cause(refusal, text, said):
    message = refusal("f", f"[w]\n{text}")
    assert said in message and "sesame" not in message
