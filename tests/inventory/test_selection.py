import pytest

from roosterd.cli.selections import selection
from roosterd.errors import HostError, RequestError
from roosterd.inventory.selection import Selectable, Selection

FARM = [
    Selectable("gpu1.site", "Rack 7", ("up", "held")),
    Selectable("gpu2.site", "Rack 7", ("asleep",)),
    Selectable("n01.site", "Rack 7", ("asleep", "held")),
    Selectable("n02.site", "lab", ("quarantined",)),
    Selectable("n10.site", "default", ("up",)),
    Selectable("n11", "lab", ("never_seen",)),
    Selectable("printer", "default", ("never_seen",)),
]


def chosen(*hosts, every=False, states=None, held=False):
    patterns = selection(list(hosts), every, states, held, None, None)
    names = Selection(patterns, ["Rack 7", "lab"]).among(FARM, with_never_seen=False)
    return " ".join(name.partition(".")[0] for name in names)


@pytest.mark.parametrize(
    ("hosts", "names"),
    [
        ("@RACK+7", "gpu1 gpu2 n01"),
        ("GPU*", "gpu1 gpu2"),
        ("n0?", "n01 n02"),
        ("n[01-02]*.site", "n01 n02"),
        ("*.site!@rack+7", "n02 n10"),
        ("@rack+7 & n*", "n01"),
        ("gpu*^@rack+7", "n01"),
        ("gpu*;n10, @lab", "gpu1 gpu2 n02 n10 n11"),
        ("@rack+7!gpu[1-2],gpu1", "gpu1 n01"),
        ("@default", "n10"),
        ("gpu1*,printer", "gpu1 printer"),
        ("gpu[1-2]!gpu1,n01", "gpu2 n01"),
        ("gpu[1-2],n01&gpu2", "gpu2"),
        ("n[01-02]^n[02,10]", "n01 n10"),
    ],
)
def test_terms_are_read_from_left_to_right(hosts, names):
    assert chosen(hosts) == names


def test_the_options_narrow_the_hosts():
    assert chosen(every=True) == "gpu1 gpu2 n01 n02 n10"
    assert chosen("!gpu*", every=True) == "n01 n02 n10"
    assert chosen(states=["Asleep,quarantined"]) == "gpu2 n01 n02"
    assert chosen("n[01-02]", "gpu1", states=["up", "asleep"], held=True) == "gpu1 n01"
    assert chosen(states=["never_seen"]) == "n11 printer"
    assert chosen(states=["waking"]) == ""


@pytest.mark.parametrize(
    ("hosts", "options", "cause"),
    [
        (["@lba"], {}, "lab"),
        (["cpu*"], {}, "no machine fits cpu*"),
        (["@lab!n99"], {}, "n99"),
        (["@lab!"], {}, "on its right"),
        (["!n01", "@lab"], {}, "on its left"),
        (["n01"], {"every": True}, "give hosts or --all"),
        ([], {"states": ["sleeping"]}, "asleep"),
        ([], {"states": [""]}, "asleep"),
        (["n*"] * 201, {}, "over 200 terms"),
        (["n01" + "^n[01-02]" * 201], {}, "over 200 terms"),
        (["*" + "".join(f"!x{n}-[1-100000]" for n in range(40))], {}, "more than 100,000 hosts"),
        (["@lab", "x[1-60000]", "&", "y[1-60000]"], {}, "more than 100,000 hosts"),
        (["n[001-150]*", "gpu[001-150]?"], {}, "over 200 globs"),
    ],
)
def test_a_slip_is_refused_rather_than_read_as_fewer_or_more_machines(hosts, options, cause):
    with pytest.raises((HostError, RequestError)) as refusal:
        chosen(*hosts, **options)
    assert cause in str(refusal.value)
