"""Fuzzing of the parsers through which other people's text reaches the daemon."""

import dataclasses
import json
import math

import classad2
from hypothesis import example, given, settings
from hypothesis import strategies as st

from roosterd.condor.worker import ad_checks
from roosterd.control import requests
from roosterd.control.server import parse
from roosterd.core import addresses
from roosterd.core.classads.ad import Ad, evaluate, quote, wanted_from_target
from roosterd.core.classads.clauses import clauses, split
from roosterd.core.matching.slot import Slot
from roosterd.core.planner.negotiator_limits import concurrency_limits
from roosterd.errors import RequestError

fuzz = settings(max_examples=100, deadline=None, derandomize=True, database=None)


def made_of(*pieces):
    return st.lists(st.sampled_from(pieces) | st.text(max_size=2), max_size=20).map("".join)


TRICKY = made_of('"', "'", "\\", "; ", " = ", "&&", "||", "(", ")", "[ ", " ]", "?", "\n")
JSON = st.recursive(
    st.none() | st.booleans() | st.floats() | st.integers() | st.text(st.characters()),
    lambda inner: st.lists(inner, max_size=3),
    max_leaves=4,
)
LOGIC = st.recursive(
    st.sampled_from(["true", "false", "undefined", "Yes", "MY.No", "Both", "Yes =?= No"])
    | TRICKY.map(lambda text: f"size({quote(text)}) > 3"),
    lambda inner: st.builds(
        str.format,
        st.sampled_from(
            [
                "{} && {}",
                "({}) && ({})",
                "{} || {}",
                "({} ? {} : No)",
                "({}) ?: ({})",
                "!({} && {})",
            ]
        ),
        inner,
        inner,
    ),
    max_leaves=8,
)
ODD = st.sampled_from(
    [r'{"\377"}', r'"\377"', r"'\377'", r"TARGET.'\377'", 'absTime("9999-99-99")', "1e308", "[a=1]"]
)


def requests_with_junk(command):
    names = [field.name for field in dataclasses.fields(requests.REQUEST_TYPES[command])]
    messages = st.dictionaries(st.sampled_from([*names, "unknown"]), JSON)
    return messages.map(lambda fields: json.dumps({"command": command, **fields}).encode())


@fuzz
@given(st.binary() | st.sampled_from(list(requests.REQUEST_TYPES)).flatmap(requests_with_junk))
def test_a_request_is_understood_or_refused(line):
    try:
        request, _ = parse(line)
    except RequestError as refusal:
        assert (refusal.status, str(refusal)[:4]) == (2, "bad ")
    else:
        assert request.command == json.loads(line)["command"]
        assert parse(requests.encode(request)) == (request, "")


@fuzz
@given(LOGIC)
def test_clauses_are_all_true_just_when_the_whole_is(text):
    ad = Ad.parse(f"[Yes = true; No = false; Both = Yes && (Yes || No); Requirements = {text}]")
    parts = [evaluate(clause, ad) is True for clause in clauses(ad)]
    assert all(parts) == (evaluate("Requirements", ad) is True)


@fuzz
@given(TRICKY)
@example("(" * 50_000 + "a && b" + ")" * 50_000)
def test_splitting_loses_nothing_but_brackets_and_ands(text):
    def rest(text):
        return [each for each in text if each not in "()&" and not each.isspace()]

    assert rest("".join(split(text))) == rest(text)


@fuzz
@given(st.dictionaries(st.sampled_from(["a", "B", "c_1"]), TRICKY))
def test_no_string_can_forge_or_change_an_attribute(strings):
    ad = Ad.parse(Ad({name: quote(text) for name, text in strings.items()}).source())
    expected = {name.lower(): text.replace("\0", "") for name, text in strings.items()}
    assert {name: ad.string(name) for name in ad.attrs} == expected


@fuzz
@given(
    st.dictionaries(st.sampled_from(["Name", "Cpus", "State", r"'\377'", "'a; b'"]), ODD | LOGIC)
)
def test_an_ad_is_refused_or_gives_typed_values(attributes):
    classad = classad2.ClassAd(Ad(attributes).source())
    assert isinstance(ad_checks.label(classad, "Name"), str)
    for ad in ad_checks.readable([classad]):
        slot = Slot(ad)
        assert isinstance(slot.name, str)
        assert math.isfinite(ad.number("cpus"))
        assert all(name.isascii() for name in wanted_from_target(ad))


@fuzz
@given(made_of("n1", ".", "-", "/", " ", "\n", "K", "\u212a", "é", "0"))
@example("n1..")
def test_a_host_name_is_plain_and_has_one_spelling(text):
    if name := addresses.host_name(text):
        assert set(name) <= set("abcdefghijklmnopqrstuvwxyz0123456789_.-")
        assert name[0] not in "-."
        assert addresses.host_name(name) == name


@fuzz
@given(st.binary(min_size=6, max_size=6), st.sampled_from(":- ."), made_of("0", "a", "F", ":", "-"))
def test_a_mac_is_six_bytes_or_nothing(mac, separator, junk):
    assert addresses.six_bytes(mac.hex(separator).upper()) == mac.hex(":")
    assert addresses.six_bytes(mac.hex(separator, 2)) == mac.hex(":")
    if found := addresses.mac_address(junk):
        assert len(bytes.fromhex(found.replace(":", ""))) == 6


@fuzz
@given(made_of("a", ":", ",", ".", "0", "9" * 400, "-1", "e9", "nan"))
def test_a_concurrency_limit_has_a_plain_name_and_a_usable_amount(text):
    for name, amount in concurrency_limits(text):
        assert name.replace(".", "_").isascii()
        assert 0 < amount < math.inf
