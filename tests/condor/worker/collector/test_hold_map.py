import pytest

from roosterd.condor.worker.collector.hold_map import map_text


@pytest.mark.parametrize("name", ["/.*/", '"n1"', "n1 held\n@include /etc/passwd", "=version", ""])
def test_a_name_that_a_map_file_would_interpret_is_left_out(name):
    text, _ = map_text([name, "n2.pool.test"])
    assert text.splitlines()[1:-1] == ["* n2.pool.test held"]
