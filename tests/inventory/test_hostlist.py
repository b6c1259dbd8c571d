from contextlib import suppress

import pytest
from hypothesis import given

from roosterd.errors import HostError
from roosterd.inventory.hostlist import expand, fold, resolve
from tests.inventory.fuzzing import fuzz, pieces


def test_ranges_resolve_to_known_machines():
    known = ["n01.a", "n02.a", "n02.b", "gpu1"]
    assert resolve(["N01", "n[01-02].a gpu1.a"], known) == ["n01.a", "n02.a", "gpu1"]
    assert fold(expand("n[01-04]!n03")) == "n[01-02,04]"
    for text, said in [("n02", "n02.a or n02.b"), ("gpu", "mean gpu1"), ("n[1-9999999]", "spans")]:
        with pytest.raises(HostError, match=said):
            resolve([text], known)


@pytest.mark.slow
@fuzz
@given(pieces(*"n[]-,/!&^@*%.019 ", "[1-3]", "9" * 30, "/0"))
def test_any_range_gives_names_or_a_host_error(text):
    with suppress(HostError):
        names = expand(text)
        assert not names or set(expand(fold(names))) == set(names)
