import pytest

from roosterd.errors import ConfigError
from roosterd.settings import condor_knobs


@pytest.mark.slow
def test_the_sites_wakeup_command_is_the_method_and_no_template(site, knobs):
    knobs("""ROOSTER_WAKEUP_CMD = "/bin/wake {x} 'it''s so' ""q"" ''"\n""")
    host = site.load().hosts(["n1"])["n1"]
    assert host.rules.methods == ("command",)
    assert host.values()["command"] == ("/bin/wake", "{x}", "it's so", '"q"', "")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("A = 1\nnot a knob\n", "condor:2: HTCondor cannot read"),
        ("ROOSTER_INTERVAL = soon\n", "ROOSTER_INTERVAL: 'soon' is not a number"),
        ("ROOSTER_WAKEUP_CMD = /bin/wake\n", "double quotes"),
    ],
)
def test_a_mistake_in_htcondors_configuration_is_named(site, knobs, text, said):
    knobs(text)
    assert said in site.refusal()


@pytest.mark.slow
def test_a_configuration_that_hangs_meets_the_deadline(knobs):
    knobs("include command : /bin/sleep 600\n")
    with pytest.raises(ConfigError, match="not read within"), condor_knobs.reading() as child:
        condor_knobs.collect(child, deadline=1)
