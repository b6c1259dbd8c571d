from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from roosterd.errors import ConfigError
from tests.inventory.fuzzing import fuzz, pieces

MAC = "02:00:5e:10:00:01"


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("ethers", "# mac\thost\n2:0:5e:10:0:1\tN1 # old\n+\n"),
        (
            "n.csv",
            '\ufeffFarm;;\r\n\r\nMAC Address;Host Name;BMC MAC\r\n0200.5E10.0001;"n1";x\r\n;;',
        ),
        ("n.csv", f"Hosts\nname, mac, bmc\n n1 , {MAC}, n/a\nname, mac, bmc\n"),
        ("n.csv", f"name,ADMIN_MAC,IB_MAC\nn1,{MAC},\n"),
        ("n.csv", f"IB MAC;name;Eth MAC\nn/a;n1;{MAC}\n"),
        ("n.csv", f"name,ib_mac,boot_mac\nn1,{':'.join(['80'] * 20)},{MAC}\n"),
        ("n.csv", f"name,mac,cores\nn1,{MAC},8\nTotal,,8\n"),
        ("n.csv", f"rack,name,mac,cores\n7,n1,{MAC},8\nRack 7 subtotal,1,,8\nGRAND TOTAL:,,,8\n"),
        ("n.csv", f"cores,mac,name\n8,{MAC},n1\n8,,Total\n"),
        ("ethers", f"{MAC} n1\n02:77:00:00:00:02 192.0.2.7\n"),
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
        (f"name,mac 1,mac 2\nn1,{MAC},02:00:00:00:00:02", "rename all but one"),
        (f"n1,{MAC}", "no header"),
        ("name\nn1".encode("utf-16"), "save the file as UTF-8"),
    ],
)
def test_a_bad_row_is_named(site, text, said):
    site.write("n.csv", text)
    assert said in site.refusal('inventory = ["n.csv"]')


def test_an_ethers_line_with_an_address_gives_a_mac_and_no_machine(site):
    site.write("ethers", f"{MAC} 192.0.2.7\n")
    config = site.load('inventory = ["ethers"]')
    assert (config.inventory.names, config.policy([]).macs_by_address) == ((), {"192.0.2.7": MAC})


def test_a_machine_may_be_named_total(site):
    site.write("n.csv", f"name,mac\ntotal,{MAC}\n")
    assert site.load('inventory = ["n.csv"]').inventory.names == ("total",)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("nodes.yaml", f"nodes:\n- name: n1\n  mac: {MAC}\n- name: n2\n  mac: {MAC}\n"),
        ("nodes.json", f'[\n  {{\n    "name": "n1",\n    "mac": "{MAC}"\n  }}\n]\n'),
        ("nodes.json", f'[{{"name": "n1", "mac": "{MAC}"}}]'),
        ("hosts", "127.0.0.1 localhost\n192.0.2.1 n1\n192.0.2.2 n2\n"),
        ("nodes.xlsx", b"PK\x03\x04\xff"),
    ],
)
def test_a_file_of_another_format_gets_one_message(site, name, text):
    site.write(name, text)
    [said] = site.refusal(f'inventory = ["{name}"]').splitlines()
    assert said.startswith(name) and "CSV" in said


@pytest.mark.parametrize(
    ("text", "note"),
    [
        (f"name,NIC 1\nn1,{MAC}\n", "n.csv:1: these columns hold MACs, and are not read"),
        (f"No.,name,mac\n#1,n1,{MAC}\n", "n.csv: names no machine"),
    ],
)
def test_what_a_table_does_not_give_is_noted(site, text, note):
    site.write("n.csv", text)
    [said] = site.load('inventory = ["n.csv"]').inventory.notes
    assert note in said


@pytest.mark.parametrize("text", ["host\tnotes\nn1\track=7\n", "[nodes]\nn1\track=7\n"])
def test_a_table_is_told_from_ansibles_inventory(site, text):
    site.write("hosts", text)
    assert site.load('inventory = ["hosts"]').inventory.names == ("n1",)


def test_the_mac_of_a_switch_is_not_the_machines(site):
    site.write("n.csv", f"name,Switch MAC\nn1,{MAC}\n")
    assert site.load('inventory = ["n.csv"]').inventory.listed()["n1"].rules.mac is None


WORDS = (
    *(
        "host n1 {",
        "}",
        ";",
        "hardware ethernet ",
        'include "f";',
        "option host-name ",
        "dhcp-host=",
    ),
    *("conf-file=", "conf-dir=", "[g]", "[g:vars]", "[g:children]", "n[1:2]", " mac=", "{{ mac }}"),
    *("#node,mac,disable", "Name,Device,Type,Enabled,MAC", "Object name: ", "192.0.2.1", "g"),
)


@pytest.mark.slow
@fuzz
@given(pieces(*',\n\n "#!|', *WORDS, "n1", MAC))
def test_any_file_of_another_program_gives_hosts_or_a_config_error(site, text):
    site.write("f", text)
    with suppress(ConfigError):
        inventory = site.load('inventory = ["f"]').inventory
        assert set(inventory.listed()) == set(inventory.names)


@pytest.mark.slow
@fuzz
@given(st.sampled_from(["n.csv", "ethers"]), pieces(*',;\t\n"#', "name", "mac", "bmc", "n1", MAC))
def test_any_inventory_gives_hosts_or_a_config_error(site, name, text):
    site.write(name, text)
    with suppress(ConfigError):
        config = site.load(f'inventory = ["{name}"]')
        assert set(config.hosts(config.inventory.names)) == set(config.inventory.names)
