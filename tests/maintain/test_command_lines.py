import pytest

from roosterd.core.enums.service import MaintenanceStage as Stage
from roosterd.errors import RequestError
from roosterd.maintain.command_lines import for_each
from roosterd.simulation.settings import configured

GROUP = '[[group]]\nname = "rack 7"\nhosts = "n*"\n'


def arguments(template, name="n07.example.org"):
    return for_each([name], {Stage.RUNNING: template}, configured(GROUP).inventory)[name]["running"]


def test_a_value_is_one_argument_whatever_it_holds():
    assert arguments("echo {group} 'on {host}' $HOME {short}-{number:03} {{print}}") == [
        *("echo", "rack 7", "on n07.example.org", "$HOME", "n07-007", "{print}")
    ]


@pytest.mark.parametrize(
    ("template", "name", "cause"),
    [
        ("echo {hots}", "n1", "did you mean"),
        ("echo 'open", "n1", "No closing quotation"),
        (" ", "n1", "is empty"),
        ("no-such-program {host}", "n1", "there is no program"),
        ("echo {bmc}", "n1", "for n1: there is no value for {bmc}"),
        ("echo {host}", "-oProxyCommand", "would be read as an option"),
    ],
)
def test_a_command_that_could_not_run_is_refused_at_once(template, name, cause):
    with pytest.raises(RequestError, match=r"^--run") as refusal:
        arguments(template, name)
    assert cause in str(refusal.value)
