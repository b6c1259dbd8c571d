from hypothesis import given

from roosterd.inventory import templates
from tests.inventory.fuzzing import fuzz, pieces


@fuzz
@given(pieces(*"{}x1: ", "{host}", "{{", "}}"))
def test_an_escaped_text_fills_in_as_itself(text):
    assert templates.fill(templates.escape(text), {}) == text


def test_a_bmc_whose_system_cannot_be_filled_in_is_left_out_whole(site):
    site.write("n.csv", "name,slot\nn1,4\nn2,\n")
    wake = '[wake]\nbmc = "{host}-b"\nredfish_system = "{slot}"\nstatus_command = "ask {host}"'
    hosts = site.load(f'inventory = ["n.csv"]\n{wake}').hosts(["n1", "n2"])
    keys = "bmc", "redfish_system", "status_command"
    assert [hosts["n1"].values()[key] for key in keys] == ["n1-b", "4", ("ask", "n1")]
    assert [hosts["n2"].values()[key] for key in keys] == ["", "", ("ask", "n2")]
