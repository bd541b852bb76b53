"""Search gives what a walk through every content gives, whatever its shortcuts pass over."""

import base64
import json
import re
import sys
import unicodedata
from contextlib import contextmanager

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from support import rounds, said
from support.strategies import json_values
from turnlog import Store, generate_key
from turnlog.format import items, paging
from turnlog.indexes import registry
from turnlog.items import first_match
from turnlog.items.glance import Glance
from turnlog.items.matcher import Literal, Matcher, essence
from turnlog.items.trigrams import LiteralTest, Trigrams, size_for
from turnlog.items.walk import Walk
from turnlog.proof.seal import seal
from turnlog.queries import search

# Each holds ways to write what the matcher may take for one letter.
ALIKE = [
    ["é", "e\u0301", "É", "e\u0301\u200b"],
    ["i", "I", "İ", "ı", "i\u0307"],  # noqa: RUF001
    ["ss", "ß", "ẞ", "SS"],
    ["fi", "ﬁ", "ＦＩ"],  # noqa: RUF001
    ["ᾳ\u0301", "ᾴ", "ΆΙ"],
    ["한", "\u1112\u1161\u11ab"],
    [" ", "\n", "\xa0", " \t "],
    ["'", "\u2019", "\u02bc"],
    ['"', "\u201c"],
    ["-", "\u2011"],
    ["k", "K", "\u212a", "k\xad"],
    *([each] for each in ("\\", "7", "42", "q", "😀", "\ud800", "\0", "\U000e0fff", "[", "{")),
]
REGEXES = [r"^k.{3,}$", r"\b(7|42)", r"the\sk"]


@st.composite
def spellings(draw):
    """Returns a text, and another spelling of a part of it."""
    letters = draw(st.lists(st.sampled_from(ALIKE), min_size=4, max_size=9))
    text = "".join(draw(st.sampled_from(each)) for each in letters)
    part = letters[draw(st.integers(0, 1)) : len(letters) - draw(st.integers(0, 1))]
    respelt = "".join(draw(st.sampled_from(each)) for each in part)
    return text, draw(st.sampled_from([text, respelt])) if respelt.strip() else "qqq"


def raw(text):
    return text.encode(errors="replace")


def in_base64(data):
    return base64.urlsafe_b64encode(data).decode()


def serialized(text):
    packed = msgspec.msgpack.encode({"note": raw(text).decode()})
    return {"type": "serialized", "serialized": f"msgpack:{base64.b64encode(packed).decode()}"}


def output(text):
    return {"type": "function_call_output", "call_id": "c", "output": text}


def in_parts(text):
    parts = [{"type": "input_text", "text": text[at : at + 2]} for at in range(0, len(text), 2)]
    return {"role": "user", "content": parts}


PLACES = [
    lambda text: said(text)[0],
    lambda text: {text: 1},
    lambda text: {"type": "function_call", "call_id": "c", "name": text, "arguments": "{}"},
    lambda text: output(json.dumps({"a": text})),
    lambda text: output(json.dumps([text], ensure_ascii=False)),
    lambda text: output(json.dumps({"a": json.dumps([text])})),
    lambda text: output(f"Got {[text]!a} and {raw(text)!r}"),
    lambda text: {"logprobs": [{"token": each, "logprob": -1e-17} for each in text]},
    lambda text: {
        "role": "user",
        "parts": [{"inlineData": {"mimeType": "text/plain", "data": in_base64(raw(text))}}],
    },
    in_parts,
    serialized,
]
places = st.sampled_from(PLACES)


@settings(max_examples=rounds(500, 20_000))
@given(spellings(), places, st.booleans())
def test_a_filter_rules_out_no_literal_that_the_walk_finds(spelt, place, ignore_case):
    item, matcher = place(spelt[0]), Literal(spelt[1], ignore_case)
    (trigrams := Trigrams()).item(item)
    if (test := LiteralTest.of(matcher)) and first_match(matcher, item):
        for size in map(size_for, (0, 10**4, 10**9)):
            assert not test.is_absent(trigrams.bits(size).to_bytes(size, "little"))


@settings(max_examples=rounds(60, 20_000))
@given(
    st.lists(st.builds(lambda spelt, place: place(spelt[0]), spellings(), places), max_size=2),
    json_values,
)
def test_a_glance_passes_over_no_content_in_which_the_walk_finds_a_regex(given_items, value):
    def note(text):
        shown.add(text)
        return text

    numbers = [1e22, -1e-7, "[7, 42]"]
    for item in [*given_items, {"value": [value, *numbers]}, output(json.dumps([value, *numbers]))]:
        data, shown = items.encode(item, 0), set()
        Walk(note, "").item(items.decode(data))
        for text in shown - {""}:
            exactly = Matcher(re.compile(rf"\A{re.escape(text)}\Z"))
            assert 0 in Glance(exactly).worth_a_walk({0: data, 1: b'{"other":"\\\\"}'}), text


def test_a_characters_essence_is_that_of_each_form_that_the_matcher_gives_it():
    def of(text):
        return "".join(map(essence, text))

    folds = Literal("x", False)._fold, Literal("x", True)._fold
    for character in map(chr, range(rounds(0x3400, sys.maxunicode + 1))):
        if essence(character) is not None:
            assert {of(fold(character)) for fold in folds} == {of(character)}, ascii(character)
            # Normal forms reorder marks, which is harmless if only one of them leaves anything.
            assert not (unicodedata.combining(character) and of(character)) or character == "\u0345"


@contextmanager
def plain_scan():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(LiteralTest, "of", lambda matcher: None)
        patch.setattr(search, "Glance", lambda matcher: None)
        yield


def record(session, text):
    """Records two calls whose long prompt grows, so that the text runs across a seam."""
    opening, *ends = "Long ago. " * 60 + "the", " " + text, " " + text + " again"
    with session.record(labels={"l": text[:3]}) as run:
        for end in ("", *ends):
            with run.call(model="m", messages=said(opening + end)) as call:
                call.answer(output=text[::-1])


STEPS = {
    "add": lambda store, session, text, place: session.add_items([place(text)]),
    "pop": lambda store, session, text, place: session.pop_item(reason=text),
    "describe": lambda store, session, text, place: session.describe(metadata={"title": text}),
    "annotate": lambda store, session, text, place: session.annotate(0, "note", text),
    "record": lambda store, session, text, place: record(session, text),
    "redact": lambda store, session, text, place: session.redact(text[:4], replacement="q7q"),
    "redact an item": lambda store, session, text, place: session.redact_item(0),
    "seal": lambda store, session, text, place: seal(store._backend),
    "fill a batch": lambda store, session, text, place: next(registry.filling(store._backend), 0),
    "seal and fill": lambda store, session, text, place: store.seal(),
}
steps = st.tuples(
    st.sampled_from([*STEPS, "add", "add"]), st.sampled_from("ab"), spellings(), places
)


@given(st.lists(steps, min_size=4, max_size=10))
def test_a_store_answers_as_the_plain_scan_does(chosen):
    def compare(patterns):
        for pattern, options in patterns:
            found = list(store.search(pattern, **options))
            with plain_scan():
                assert found == list(store.search(pattern, **options)), pattern

    def would_redact(text):
        return msgspec.to_builtins(store.redact(text, ignore_case=True, dry_run=True))

    with (
        pytest.MonkeyPatch.context() as patch,
        Store(":memory:", key=generate_key(), upkeep=False) as store,
    ):
        patch.setattr(paging, "ROWS", 7)
        for name in "ab":
            store.session(name).sync.add_items(said("Hello"))
        wide, sought = {"ignore_case": True, "everywhere": True}, ["q7q"]
        for step, name, (text, respelt), place in chosen:
            STEPS[step](store, store.session(name).sync, f"k{text}", place)
            sought += [respelt, f"the k{text}"] if step == "record" else [respelt]
            compare([(sought[-1], wide), (sought[len(sought) // 2], {})])
        assert store.verify().problems == []
        store.seal()
        compare([*((each, wide) for each in sought), *((re.compile(e), wide) for e in REGEXES)])
        redacted = would_redact(sought[1])
        with plain_scan():
            assert redacted == would_redact(sought[1])
        assert store.verify().problems == []
