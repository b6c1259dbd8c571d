"""`init --undo` takes its groups out of the settings only if no line of the site's needs them."""

import pytest

from roosterd.install import changes
from roosterd.install.journal import Journal

SETTINGS = "[metrics]\nport = 9618\n"
GROUPS = '\n[[group]]\nname = "gpu"\nconstraint = "TotalGPUs > 0"\n'


def after_undo(folder, edit):
    file = folder / "roosterd.toml"
    file.write_text(SETTINGS)
    journal = Journal()
    changes.append(file, GROUPS, "groups").make(journal)
    file.write_text(edit(file.read_text()))
    step = changes.cut_out(file, journal.appended[str(file)])
    if step.make:
        step.make(journal)
    return file.read_text()


@pytest.mark.parametrize("added", ["", "\n\n", "  # sleep_after = '30m'\n"])
def test_groups_that_nothing_builds_on_are_taken_out(tmp_path, added):
    assert after_undo(tmp_path, lambda text: text + added) == SETTINGS + added


def test_an_edit_above_the_groups_is_kept_and_the_groups_go(tmp_path):
    edited = after_undo(tmp_path, lambda text: f"dry_run = true\n{text}")
    assert edited == f"dry_run = true\n{SETTINGS}"


@pytest.mark.parametrize(
    "added",
    [
        'methods = ["ipmi"]\n',
        "# The meter says:\n\n  watts = 200",
        '[[window]]\ngroups = ["gpu"]\n',
    ],
)
def test_groups_stay_when_settings_follow_them(tmp_path, added):
    assert after_undo(tmp_path, lambda text: text + added) == SETTINGS + GROUPS + added
