import pytest

MAC_TABLE = """#node,interface,mac,comments,disable
"a1","eth0","02:00:5E:00:00:01",,"0"
"a2",,"02:00:5e:00:01:02!a2-eth1|02:00:5e:00:00:02!a2.farm.example",,
"a3",,"02:00:5e:00:01:03!*NOIP*|02:00:5e:00:00:03|02:00:5e:00:02:03!a3-ib",,
"a4",,"02:00:5e:00:00:04|02:00:5e:00:01:04",,
"a5",,"02:00:5e:00:00:05!*NOIP*|02:00:5e:00:01:05!a5-bmc",,
"old",,"02:00:5e:00:00:01","replaced by a1","yes"
"""
IPMI_HEADER = "#node,bmc,bmcport,taggedvlan,bmcid,username,password,comments,disable\n"
PATTERN = '"compute","|\\D+(\\d+)|198.51.100.($1+0)|",,,,,,,\n'


@pytest.mark.parametrize("name", ["mac.csv", "mac.tab"])
def test_a_node_is_woken_by_the_card_with_its_own_name(load, name):
    found = load(name, MAC_TABLE)
    assert found.macs == {"a1": "00:01", "a2": "00:02", "a3": "00:03", "a4": None, "a5": None}
    assert [note.rpartition(" ")[2] for note in found.notes.splitlines()] == ["a5", "old", "a4"]


def test_the_rows_of_groups_are_left_out_of_the_ipmi_table(load, refusal):
    rows = f'"a1","198.51.100.1","0",,,,,,\n"ipmi",,,,,"admin","secret",,\n{PATTERN}'
    found = load("ipmi.csv", IPMI_HEADER + rows)
    assert (found.macs, found.bmcs) == ({"a1": None}, {"a1": "198.51.100.1"})
    assert "ipmi.csv:4: these rows hold patterns" in found.notes
    assert "`lsdef -z NODES` does: compute" in refusal("ipmi.csv", IPMI_HEADER + PATTERN)


def test_aliases_are_not_the_nodes_name(load):
    table = '#node,ip,hostnames,otherinterfaces,comments,disable\n"a1","192.0.2.1","alias",,,\n'
    assert load("hosts.csv", table).macs == {"a1": None}


@pytest.mark.parametrize(
    "text",
    [
        "Object name: a1\n    bmc=a1-bmc\n    groups=all,gpu\n    mac=02:00:5e:00:00:01!a1\n"
        "Object name: sw1\n    nodetype=switch\n    mac=02:00:5e:00:09:01\n",
        "# <xCAT data object stanza file>\n\na1:\n    objtype=node\n    bmc=a1-bmc\n"
        "    groups=all,gpu\n    mac=02:00:5e:00:00:01\n\ngpu:\n    objtype=group\n",
        "a1: bmc=a1-bmc\na1: groups=all,gpu\na1: mac=02:00:5e:00:00:01\n",
    ],
)
def test_lsdef_is_read_in_each_form(load, text):
    found = load("nodes", text, toml='[[group]]\nname = "gpu"')
    assert (found.macs, found.bmcs) == ({"a1": "00:01"}, {"a1": "a1-bmc"})
    assert found.groups == {"a1": "gpu"}
