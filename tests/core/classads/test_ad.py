"""An ad's shortcuts give what the library, or a fresh ad, would."""

import htcondor2  # noqa: F401  (The import defines CurrentTime.)
import pytest

from roosterd.core.classads.ad import Ad, evaluate


@pytest.mark.parametrize(
    "text",
    [
        "10 * 60",
        "Twice + 1",
        "MY.Twice",
        "self.Given",
        "Nested.Inner",
        "sum(Listed)",
        'eval("Given")',
        'MY["Twice"]',
        "Circle ?: 7",
        "Lacking ?: Given",
        "sum(evalInEachContext(Inner + Given, { Nested }))",
    ],
)
def test_an_attribute_has_the_value_that_it_has_in_the_whole_ad(text):
    others = "Twice = 2 * Given; Nested = [Inner = Given]; Listed = {Given, Twice}; Circle = Circle"
    for given in (2, 3):
        ad = Ad.parse(f"[Given = {given}; {others}; Wanted = {text}]")
        assert ad.number("wanted", default=None) == evaluate(text, ad)


def test_a_value_that_can_change_is_not_remembered():
    ad = Ad.parse("[Wanted = Dice + 1; Dice = random(1000000000)]")
    assert len({ad.number("wanted") for _ in range(5)}) > 1


@pytest.mark.parametrize("text", ["{ 1 }", "[ a = 1 ]", "undefined", "1 / 0", 'real("INF")'])
def test_an_attribute_that_is_no_finite_number_gives_the_default(text):
    assert Ad.parse(f"[Wanted = {text}]").number("wanted", default=5) == 5


def test_a_changed_copy_has_the_expressions_of_its_own_attributes():
    ad = Ad({"kept": "a + 1", "settled": "b + 1", "dropped": "c + 1", "opened": "1"})
    assert len(ad.expressions) == 3
    copy = ad.replace({"settled": "2", "opened": "d + 1"}, without=("dropped", "lacking"))
    assert copy.attrs == {"kept": "a + 1", "settled": "2", "opened": "d + 1"}
    assert copy.expressions == {("kept", "a + 1"), ("opened", "d + 1")}
