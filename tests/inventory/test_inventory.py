from roosterd.power.bmc import BmcSettings
from roosterd.power.mqtt import PlugSettings
from roosterd.power.redfish import RedfishSettings

MAC = "02:00:5e:10:00:01"
BMC = 'methods = ["wol", "ipmi"]\nbmc = "{host}-b"\nbmc_user = "u"\nbmc_password_file = "pw"\n'


def test_an_ad_cannot_steer_the_bmc(site):
    config = site.load(f'[wake]\n{BMC}[[host]]\nname = "n1"\nmac = "{MAC}"')
    hosts = config.hosts(["n1.evil.example", "stranger"])
    assert hosts["n1.evil.example"].settings(BmcSettings).address == "n1-b"
    assert hosts["n1.evil.example"].rules.status_method == "ipmi"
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
    (hold,) = config.policy(["n1.a", "n1.b"]).calendar
    assert (hold.window.machines, hold.window.file) == ({"n1.a", "n1.b"}, str(site.file))
    assert hold.first_ending_after(0).end == 1893456000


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


def test_a_preset_for_the_pool_asks_nothing_of_machines_without_a_plug(site):
    config = site.load('[wake]\nplug_preset = "tasmota"\n[[group]]\nname = "g"\nhosts = "n1"')
    host = config.hosts(["n1"])["n1"]
    assert (host.problem, host.settings(PlugSettings).command_topic) == ("", "")


def test_a_command_gets_the_name_of_a_machine_that_no_file_names(site):
    hosts = site.load('[wake]\ncommand = "wake {short}"').hosts(["n1.a", "n2.a"])
    assert [host.values()["command"] for host in hosts.values()] == [("wake", "n1"), ("wake", "n2")]
