"""The manual's links, index, source paths and example."""

import re
import tomllib
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
SOURCE_PATHS = (
    r"(?<![\w./-])(\w[\w/]*\.py)\b",  # A Python file may be named anywhere, also in a diagram.
    r"`(\w[\w/]*/)`",
    r"`((?:config|packages|scripts|systemd|tests)/[\w./*-]+)`",
)
NOT_IN_A_CHECKOUT = {"dist/", "power/NAME.py"}


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_every_link_leads_to_a_file_and_a_heading(page):
    broken = []
    for link in re.findall(r"\]\((?!https?:)([^)\s]+)\)", page.read_text()):
        name, _, anchor = link.partition("#")
        target = page.parent / name if name else page
        if not target.exists() or (anchor and anchor not in anchors(target)):
            broken.append(link)
    assert not broken


def test_the_table_in_the_readme_lists_every_page():
    manual = (ROOT / "README.md").read_text().partition("\n## Manual\n")[2]
    table = "\n".join(line for line in manual.splitlines() if line.startswith("|"))
    listed = [ROOT / name for name in re.findall(r"\]\((docs/[^)#]+)\)", table)]
    assert sorted(listed) == PAGES[1:]


def is_in_the_source(path):
    """A page may give a path from the top of the checkout, the package or the tests."""
    return any(any(base.glob(path)) for base in (ROOT, ROOT / "roosterd", ROOT / "tests"))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_every_source_path_exists(page):
    text = page.read_text()
    paths = {path for pattern in SOURCE_PATHS for path in re.findall(pattern, text)}
    modules = re.findall(r"python -m ((?:roosterd|tests)\.[a-z_.]+[a-z])(?![\w.])", text)
    paths.update(module.replace(".", "/") + ".py" for module in modules)
    assert [path for path in sorted(paths - NOT_IN_A_CHECKOUT) if not is_in_the_source(path)] == []


def test_the_example_of_the_ten_settings_loads_and_has_all_ten(site):
    page = (ROOT / "docs/guide/ten-settings.md").read_text()
    example = re.search(r"```toml\n(.*?)```", page, re.DOTALL)[1]
    site.write("bmc.secret", "password\n")
    rules = site.load(example).policy(["node001"]).rules["node001"]
    assert (rules.group, rules.sleep_method, rules.timeout) == ("rack7", "ipmi", 1200)

    explained = re.findall(r"^\| `(\w+)` \|", page, re.MULTILINE)
    tables = tomllib.loads(example)
    given = [*tables["rooster"], *tables["wake"], *tables["group"][0]]
    assert len(explained) == 10
    companions = ("name", "bmc_user", "bmc_password_file")
    assert explained == [key for key in given if key not in companions]
