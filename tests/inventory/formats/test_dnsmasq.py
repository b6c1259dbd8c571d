import pytest


def test_the_fields_of_a_host_come_in_any_order(load):
    found = load("dnsmasq.conf")
    assert found.macs == {"a1": "00:01", "a2": "00:02", "a3": "00:03", "laptop": None}
    assert found.by_address == {"192.0.2.5": "00:05"}
    ignored, no_mac, several = found.notes.splitlines()
    assert ignored.endswith("conf:10: these hosts have `ignore`, and are left out: banned")
    assert "conf:11: " in no_mac and no_mac.endswith("02:00:5e:*:*:*,set:ours, printer")
    assert "conf:8: these machines have several cards" in several


def test_a_host_table_chooses_among_cards(load):
    toml = '[[host]]\nname = "laptop"\nmac = "02:00:5e:00:01:04"'
    assert load("dnsmasq.conf", toml=toml).macs["laptop"] == "01:04"


def test_a_hosts_file_is_read_by_itself_and_where_it_is_named(site, load):
    hosts = "# The farm\n02:00:5e:00:00:01,set:pxe,a1\na2,192.0.2.2,02:00:5e:00:00:02\n"
    assert load("farm.hosts", hosts).macs == {"a1": "00:01", "a2": "00:02"}
    (site.path / "more").mkdir()
    for number, name in enumerate(["a.conf", "a.conf~", ".a.conf", "a.old"], 3):
        site.write(f"more/{name}", f"dhcp-host=a{number},02:00:5e:00:00:0{number}")
    for directory in ("more,*.conf", "more,.old"):
        found = load("main", f"dhcp-hostsfile=farm.hosts\nconf-dir={directory}\nconf-file=main")
        assert found.macs == {"a1": "00:01", "a2": "00:02", "a3": "00:03"}


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("dhcp-host=02:00:5e:00:00:01,a1,a2", "f:1: has the names 'a1' and 'a2'"),
        ("dhcp-host=02:00:5e:00:0g:01,a1", "f:1: '02:00:5e:00:0g:01' is not a network card's"),
        ("dhcp-hostsfile=lost", "names no machine that can be used\nf:1: these included files"),
    ],
)
def test_a_mistake_gets_its_line_and_cause(refusal, text, said):
    assert said in refusal("f", text)
