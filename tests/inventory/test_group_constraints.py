"""Groups that machines join by their ads."""

import pytest

from roosterd.condor.group_constraints import group_met
from roosterd.control.requests import StatusRequest
from roosterd.core.classads.ad import Ad
from roosterd.errors import ConfigError
from roosterd.install.offered_groups import MachineSize, as_toml
from roosterd.power.bmc import BmcSettings
from roosterd.simulation.settings import configured
from tests.simulation.faults import FaultyPool
from tests.simulation.simulated_site import SimulatedSite

GPU = '[[group]]\nname = "gpu"\nconstraint = "TotalGPUs > 0"\nwatts = 500\n'
BMC = 'methods = ["wol", "ipmi"]\nbmc_user = "admin"\nbmc_password_file = "pw"\n'


def bmcs(toml, roster):
    """Returns each machine's group and BMC, and checks that an order would go to the same."""
    config = configured(toml)
    hosts = config.hosts(roster)
    assert hosts == {name: config.inventory.host(name, roster) for name in roster}
    return {
        name: (host.rules.group, host.settings(BmcSettings).address) for name, host in hosts.items()
    }


def test_only_a_machine_that_a_file_names_gets_the_bmc_of_the_group_that_its_ad_asks_for():
    toml = f'{GPU}{BMC}bmc = "{{short}}-ipmi"\nhosts = "g1"\n[[host]]\nname = "g2"\n'
    roster = {"g1.site": "", "g2.site": "gpu", "g3.site": "gpu"}
    assert bmcs(toml, roster) == {
        "g1.site": ("gpu", "g1-ipmi"),
        "g2.site": ("gpu", "g2-ipmi"),
        "g3.site": ("gpu", ""),
    }


def test_a_name_in_another_domain_attracts_no_password():
    toml = f'{GPU}{BMC}bmc = "ipmi.{{host}}"\n[[host]]\nname = "g2"\n'
    assert bmcs(toml, {"g2.evil.example": "gpu"}) == {"g2.evil.example": ("gpu", "ipmi.g2")}
    both = {"g2.site": "gpu", "g2.evil.example": "gpu"}
    assert bmcs(toml, both) == dict.fromkeys(both, ("gpu", ""))


def test_an_ad_cannot_lead_a_machine_to_the_bmc_of_another():
    toml = f'{GPU}{BMC}bmc = "10.7.0.{{number}}"\nhosts = "g7"\n[[host]]\nname = "c7"\n'
    assert bmcs(toml, {"g7": "gpu", "c7": "gpu"}) == {"g7": ("gpu", "10.7.0.7"), "c7": ("gpu", "")}


@pytest.mark.parametrize("hosts", ["lab1", "lab*"])
def test_the_files_outrank_an_ad(hosts):
    toml = f'{GPU}[[group]]\nname = "lab"\nhosts = "{hosts}"\n'
    assert bmcs(toml, {"lab1": "gpu", "x": "gone"}) == {"lab1": ("lab", ""), "x": ("default", "")}


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ('constraint = "TotalGPUs >"', "not a ClassAd expression"),
        ('constraint = "true) || (true"', "not a ClassAd expression"),
        ('constraint = " "', "has no machines"),
        ('constraint = "true"\nsleep_after = "1h"', "needs a sleep_method"),
    ],
)
def test_a_mistake_is_refused_at_the_load(keys, message):
    with pytest.raises(ConfigError, match=message):
        configured(f'[[group]]\nname = "g"\n{keys}\n')


def test_the_first_group_wins_and_a_busy_slot_counts_as_empty():
    constraints = (("gpu", "TotalGPUs > 0"), ("fat", "Memory > 9000 && cpus == 8"), ("any", "true"))
    busy = "[PartitionableSlot = true; Cpus = 1; Memory = 5; TotalSlotCpus = 8;"
    busy += 'TotalSlotMemory = 9999; MachineResources = "Cpus Memory"]'
    assert group_met(constraints, [Ad.parse(busy)]) == "fat"
    assert group_met(constraints, [Ad.parse("[]"), Ad.parse("[TotalGPUs = 1]")]) == "gpu"
    assert group_met(constraints[:2], [Ad.parse("[DynamicSlot = true; TotalGPUs = 1]")]) == ""


def test_a_new_node_joins_by_itself_and_keeps_its_group_without_an_ad(tmp_path):
    pool = FaultyPool()
    pool.add("c1", up=True)
    hold = '[[hold]]\nhosts = "@gpu"\nreason = "driver"\n'
    site = SimulatedSite(pool, GPU + hold, state_dir=tmp_path)
    [node] = pool.add("g1", up=True, attrs={"TotalGPUs": "2"})
    site.run(60)
    assert [hold.reason for hold in site["g1"].holds] == ["driver"]
    pool.shut_down(node)
    site.run(900)
    site.restart()
    site.run(60)
    assert [each.name for each in site.client.ask(StatusRequest(["@gpu"])).machines] == ["g1"]
    assert (site.pool_state.rules(site["g1"]).watts, site["c1"].holds) == (500, ())


def test_the_groups_that_init_offers_take_new_nodes_of_their_kind():
    small, gpu = MachineSize(8, 0), MachineSize(32, 4)
    today = {"n1.site": small, "n2.site": small, "lab-1.site": small, "n3.site": gpu}
    config = configured(as_toml(today).replace("# watts", f'{BMC}bmc = "{{host}}-ipmi"\n#'))
    constraints = config.settings.policy.planning.group_constraints

    def group(name, sizes):
        return group_met(constraints, [Ad.parse(f'[Machine = "{name}"; {sizes}]')])

    assert group("n9.site", "TotalCpus = 8.0") == "n-8c"
    assert group("LAB-77.site", "TotalCpus = 8.0; TotalGPUs = 0") == "lab"
    assert group("other.site", "TotalCpus = 32.0; TotalGPUs = 4") == "n-32c-4gpu"
    assert group("nas1.site", "TotalCpus = 8.0") == ""
    host = config.hosts(dict.fromkeys(today, ""))["n1.site"]
    assert (host.rules.group, host.settings(BmcSettings).address) == ("n-8c", "n1-ipmi")
