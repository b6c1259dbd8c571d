import pytest

RACK = """\
ID,Name,Status,Tenant Group,Role,Type,Site Group,Rack,Parent Device,IP Address,OOB IP,Interfaces
1,a1,Active,,Compute Node,X1,,R1,,192.0.2.1/24,198.51.100.1/24,3
2,a2,Offline,,Chassis Node,X1,,R1,c1,192.0.2.2/24,2001:db8::2/64,3
3,,Active,,Compute Node,X1,,R1,,,,0
4,pdu-1,Active,,Rack PDU,P8,,R1,,,198.51.100.250/24,1
5,pp1,Active,,patch-panel,P48,,R1,,,,0
6,cs1,Active,,Console Server,C8,,R1,,,198.51.100.251/24,1
7,Unnamed device,Planned,,Other,B1,,R1,,,,0
"""
INTERFACES = """Name,Device,Enabled,Type,Management Only,{mac},Cable,IP Addresses
iDRAC9,a1 (TAG-7),True,1000BASE-T (1GE),False,02:00:5E:00:09:01,#1,198.51.100.1/24
eno1,a1 (TAG-7),True,1000BASE-T (1GE),False,02:00:5E:00:00:01,,
eno2,a1 (TAG-7),False,1000BASE-T (1GE),False,02:00:5E:00:01:01,,
mgmt,a1 (TAG-7),True,1000BASE-T (1GE),True,02:00:5E:00:02:01,#2,
bond0,a1 (TAG-7),True,Link Aggregation Group (LAG),False,02:00:5E:00:03:01,,192.0.2.1/24
ib0,a1 (TAG-7),True,HDR (50 Gbps),False,02:00:5E:00:04:01,#3,
eno1,a2,True,SFP+ (10GE),False,02:00:5E:00:01:02,,
eno2,a2,True,SFP+ (10GE),False,02:00:5E:00:00:02,#4,
eno1,a3,True,SFP+ (10GE),False,02:00:5E:00:00:03,,"192.0.2.3/24,2001:db8::3/64"
eno2,a3,True,SFP+ (10GE),False,02:00:5E:00:01:03,,203.0.113.3/24
ge-0/0/1,sw1,True,1000BASE-T (1GE),False,,#4,
eth0,Acme X1 (17),True,1000BASE-T (1GE),False,02:00:5E:00:00:17,,
"""


def test_a_whole_rack_gives_only_its_machines(load):
    found = load("devices.csv", RACK)
    assert found.macs.keys() == {"a1", "a2"}
    assert found.bmcs == {"a1": "198.51.100.1", "a2": "[2001:db8::2]"}
    nameless, others = found.notes.splitlines()
    assert "csv:4: " in nameless and nameless.endswith("(no name), Unnamed device")
    assert "csv:5: " in others and others.endswith("Rack PDU, patch-panel, Console Server")


@pytest.mark.parametrize("header", ["MAC Address", "Primary MAC", "MAC Addresses"])
def test_of_its_interfaces_a_device_is_woken_by_its_own_ethernet_port(load, header):
    found = load("interfaces.csv", INTERFACES.format(mac=header))
    assert found.macs == {"a1": "00:01", "a2": "00:02", "a3": None}
    assert found.by_address == {"192.0.2.3": "00:03", "203.0.113.3": "01:03"}
    assert found.bmcs == {"a1": "198.51.100.1"}
    noted = [note.rpartition(": ")[2] for note in found.notes.splitlines()]
    assert noted == ["a2", "sw1", "'Acme X1'", "a3"]


@pytest.mark.parametrize(
    "text",
    [
        "Name,Device,MAC Address\neth0,a1,{mac}",
        "device,name,type,enabled,mac_address\na1,uplink,1000base-t,true,{mac}",
        "Name,Virtual Machine,Enabled,MAC Address\nnet,a1,True,{mac}",
        "MAC Address,Primary,Parent,Interface\n{mac},True,a1,eno1",
        'Name,Device,MAC Addresses,Primary MAC\neth0,a1,"02:00:5e:00:01:01, {mac}",{mac}',
        "Name,Device,MAC\na1,Desktop,{mac}",
        "Hostname,Device,Interface,MAC\na1,Desktop,eth0,{mac}",
    ],
)
def test_the_host_is_told_from_the_interface_and_the_model(load, text):
    assert load("f.csv", text.format(mac="02:00:5e:00:00:01")).macs == {"a1": "00:01"}


def test_a_name_that_several_devices_share_is_an_interfaces_and_any_other_is_noted(load):
    text = "Name,Device,MAC\nuplink,a1,02:00:5e:00:00:01\n"
    assert "`Name` is taken for the host" in load("f.csv", text).notes
    assert load("f.csv", f"{text}uplink,a2,02:00:5e:00:00:02").macs == {
        "a1": "00:01",
        "a2": "00:02",
    }


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("Name,Device,Label,Enabled\neno1,a1,,True", "f.csv:1: lists interfaces without their"),
        ("Name,Device,Enabled,MAC\neno1,a1,vrai,02:00:5e:00:00:01", "f.csv:2: enabled is 'vrai'"),
    ],
)
def test_an_export_that_will_not_do_gets_its_cause(refusal, text, said):
    assert said in refusal("f.csv", text)
