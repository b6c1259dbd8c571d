import pytest

HOST = "host a1 { hardware ethernet 02:00:5e:00:00:01; }\n"


def test_hosts_are_found_in_any_block_and_included_file(load):
    found = load("dhcpd.conf")
    assert found.macs == {
        "a1": "00:01",
        "a2.farm.example": "00:02",
        "a3": "00:03",
        "a3-ipmi": "01:03",
        "a4.farm.example": "00:04",
        "a5": None,
        "a7": "00:07",
        "spare": None,
    }
    assert found.by_address == {"192.0.2.5": "00:05", "198.51.100.5": "01:05"}
    noted = {note.partition(".conf:")[2].split(":")[0]: note for note in found.notes.splitlines()}
    assert noted.keys() == {"4", "25", "26", "29", "32", "33", "34"}
    assert "missing.key: cannot be read" in noted["4"]
    assert "several cards" in noted["29"]


def test_the_card_that_is_declared_with_the_machines_name_is_woken(load):
    second = 'host a1-eth1 { hardware ethernet 02:00:5e:00:01:01; option host-name "a1"; }\n'
    assert load("hosts", second + HOST).macs == {"a1": "00:01"}


def test_a_file_that_includes_itself_is_read_once(load):
    assert load("hosts", f'{HOST}include "hosts";').macs == {"a1": "00:01"}


def test_in_the_servers_leases_the_last_declaration_counts(load):
    text = """lease 192.0.2.200 { hardware ethernet 02:00:5e:00:02:00; }
    host x { dynamic; hardware ethernet 02:00:5e:00:01:01; supersede host-name = "a1"; }
    host x { dynamic; hardware ethernet 02:00:5e:00:00:01; supersede host-name = "a1"; }
    host a2 { dynamic; hardware ethernet 02:00:5e:00:00:02; }
    host a2 { dynamic; deleted; }
    """
    assert load("dhcpd.leases", text).macs == {"a1": "00:01"}


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("host a2 {\n", "f:2: the block never ends"),
        ("}\n", "f:2: has a } that closes nothing"),
        ("host a2 {\n hardware ethernet 02:00:5e:00:00:02\n}", "f:3: the statement never ends"),
        ("host a2 { hardware ethernet 02:00:5e:00:00:02 fixed-address x; }", "f:2: needs to be"),
        ('option domain-name "open;', "f:2: a text never ends"),
        ("authoritative\n" + HOST, "f:2: has a hardware address, but is not `host NAME {`"),
        ("host a2 { hardware ethernet 02:00:5e:00:02; }", "f:2: '02:00:5e:00:02' is not a"),
        (HOST.replace("a1", "a2"), "f:2: a2 has the MAC 02:00:5e:00:00:01, as has a1"),
        ("group {" * 99, "f:2: is inside 32 blocks"),
    ],
)
def test_a_mistake_gets_its_line_and_cause(refusal, text, said):
    assert said in refusal("f", HOST + text)
