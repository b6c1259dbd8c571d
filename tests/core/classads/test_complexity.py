"""Ads that would take too long to evaluate are refused."""

import pytest

from roosterd.core.classads.complexity import check_complexity
from tests.core.planner.pools import jobs

DOUBLING = {f"A{n}": f"A{n + 1} + A{n + 1}" for n in range(60)} | {"A60": 1}
STRINGS = {f"A{n}": f"strcat(A{n + 1}, A{n + 1})" for n in range(60)} | {"A60": '"x"'}
BY_NAME = {f"A{n}": f'eval("A{n + 1}") + eval("A{n + 1}")' for n in range(60)} | {"A60": 1}
NESTED = "[" + "; ".join(f"{name} = {text}" for name, text in DOUBLING.items()) + "]"
CIRCLE = {f"A{n}": " + ".join(f"A{m}" for m in range(30)) for n in range(30)}


@pytest.mark.parametrize(
    "costly",
    [
        pytest.param({"needs": "A0 > 0", **DOUBLING}, id="requirements"),
        pytest.param({"needs": "size(A0) > 0", **STRINGS}, id="strings"),
        pytest.param({"needs": "A0 > 0", **BY_NAME}, id="eval"),
        pytest.param({"needs": f"{NESTED}.A0 > 0"}, id="nested ad"),
        pytest.param({"needs": "A0 > 0", **CIRCLE}, id="circle"),
        pytest.param({"cpus": "A0", **DOUBLING}, id="request"),
        pytest.param({"Rank": "A0", **DOUBLING}, id="rank"),
        pytest.param({"ConcurrencyLimits": "A0", **STRINGS}, id="limits"),
        pytest.param({"Seconds": "A0", **DOUBLING}, id="run time"),
    ],
)
def test_a_job_that_would_never_finish_evaluating_is_refused(costly):
    with pytest.raises(ValueError, match="refer to each other too often"):
        check_complexity(jobs(1, **costly).ad)
