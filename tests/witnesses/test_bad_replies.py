"""Nothing that a witness or an authority sends crashes a parser, or passes for a signature."""

import base64
import time
from contextlib import suppress
from functools import partial
from hashlib import sha256

import pytest
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from hypothesis import given, settings
from hypothesis import strategies as st

from support import rounds
from support.attesters import serving
from support.bundle_vectors import cosigner
from support.strategies import mutations, texts
from turnlog import FormatError
from turnlog.format import cosignatures
from turnlog.format.checkpoints import Checkpoint, Signer
from turnlog.proof.witnesses import attesters, timestamps
from turnlog.proof.witnesses.trust import Trust, check_attestations

SECRET = Ed25519PrivateKey.from_private_bytes(sha256(b"witness").digest())
KEY = cosignatures.WitnessKey("w.example", SECRET.public_key().public_bytes_raw())
SIGNED = Signer("turnlog/test", bytes(32)).sign("turnlog/test", 12, bytes(32))
fuzz = settings(max_examples=rounds(300, 10_000))


def line(time=1_700_000_000, key=KEY):
    signature = SECRET.sign(f"cosignature/v1\ntime {time}\n{SIGNED.note.body}".encode())
    return f"— {key.name} {base64.b64encode(key.key_id + time.to_bytes(8) + signature).decode()}\n"


def spliced(data):
    places = st.integers(0, len(data))
    edits = st.tuples(places, st.integers(0, 3), st.binary(max_size=3))
    return edits.map(lambda edit: data[: edit[0]] + edit[2] + data[edit[0] + edit[1] :])


@fuzz
@given(st.binary() | spliced(line().encode()))
def test_a_reply_gives_the_true_cosignature_or_is_refused(reply):
    with suppress(FormatError):
        assert str(cosignatures.cosigned(SIGNED, reply, KEY)) == f"{SIGNED}{line()}"


@fuzz
@given(st.binary() | spliced(b"120\n"))
def test_a_size_is_read_exactly_or_refused(reply):
    with suppress(FormatError):
        assert b"%d\n" % cosignatures.size_in(reply) == reply


@fuzz
@given(mutations(f"{SIGNED}{line()}", texts))
def test_no_change_to_a_cosigned_checkpoint_moves_its_tree_or_its_time(text):
    with suppress(FormatError):
        checkpoint = Checkpoint.parse(text)
        found = check_attestations(checkpoint, [], Trust([str(KEY)]))
        if not found.problems:
            assert checkpoint.note.body == SIGNED.note.body
            assert found.existed_by.timestamp() == 1_700_000_000


def test_no_change_to_a_token_moves_its_time(tsa):
    _, token = tsa.answer(timestamps.request(SIGNED)[0])
    trust = Trust(tsa_certificate=tsa.certificate)
    true = check_attestations(SIGNED, [token], trust)
    assert true.existed_by

    def check(changed):
        found = check_attestations(SIGNED, [changed], trust)
        assert found.problems or found == true

    fuzz(given(st.binary() | spliced(token))(check))()
    for at in range(len(token)):
        check(token[:at] + bytes([token[at] ^ 1]) + token[at + 1 :])


@pytest.mark.parametrize("time", [0, 253_402_300_800, 2**64 - 1])
def test_a_signed_time_that_no_calendar_has_is_not_valid(time):
    found = check_attestations(Checkpoint.parse(f"{SIGNED}{line(time)}"), [], Trust([str(KEY)]))
    assert "not valid" in found.problems[0].what


def test_one_witness_never_counts_twice_and_the_quorum_sets_the_time():
    alias = cosignatures.WitnessKey("alias.example", KEY.public_key)
    with pytest.raises(ValueError, match="twice"):
        Trust([str(KEY), str(alias)])
    other = cosignatures.WitnessKey("other.example", Signer("", bytes(32)).verifier.public_key)
    twice, keys = Checkpoint.parse(f"{SIGNED}{line(9)}{line(5)}"), [str(KEY), str(other)]
    assert check_attestations(twice, [], Trust(keys)).problems
    assert check_attestations(twice, [], Trust(keys, 1)).existed_by.timestamp() == 5


@pytest.mark.parametrize(
    ("reply", "words"),
    [
        ((200, line().encode()), "not a cosignature"),
        ((200, b"<html>\xff"), "not lines of signatures"),
        ((200, b"x" * 65_537), "too long"),
        ((409, b"many\n"), "not the size"),
        (b"HTTP/1.0 307 -\r\nLocation: /elsewhere\r\n\r\n", "status 307"),
        (b"\x1b[2Jhello\r\n", "not HTTP"),
        (b"", "hung up"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_reply_is_reported_and_not_stored(sqlite_place, reply, words):
    with serving(lambda request: reply) as url:
        result = sqlite_place.open(witnesses={str(KEY): url}, tsa_url=url).witness()
    assert (words in result.absent[0], len(result.absent), result.alarms) == (True, 2, [])
    assert sqlite_place.sql("SELECT * FROM turnlog_attestations") == []


@pytest.mark.parametrize("start", [b"HTTP/1.0 200 ", b"HTTP/1.0 200 -\r\n\r\n"])
def test_a_reply_that_drips_is_given_up(sqlite_place, monkeypatch, start):
    def drip(request):
        yield start
        while True:
            time.sleep(0.02)
            yield b"x"

    monkeypatch.setattr(attesters, "_REQUEST_SECONDS", 0.5)
    with serving(drip) as url:
        result = sqlite_place.open(witnesses={str(KEY): url}, tsa_url=url).witness()
    assert ["did not answer within 0.5 s" in each for each in result.absent] == [True, True]


def test_a_replayed_or_refused_timestamp_is_not_stored(sqlite_place, tsa):
    checkpoint = Checkpoint.parse(sqlite_place.open().seal())
    for query, words in (timestamps.request(checkpoint)[0], "something else"), (b"?", "not grant"):
        with serving(lambda request, query=query: tsa.answer(query)) as url:
            result = sqlite_place.open(tsa_url=url).witness()
        assert (words in result.absent[0], result.timestamps) == (True, [])


def test_the_older_protocol_s_word_for_another_root_is_an_alarm(sqlite_place):
    store = sqlite_place.open()
    store.session("chat").sync.add_items([{"n": 1}])
    with serving(lambda request: (409, b"1\n")) as url:
        assert sqlite_place.open(witnesses={str(KEY): url}).witness().alarms


@pytest.mark.parametrize(
    "refusal", [(409, b""), (409, b"root mismatch\n"), (409, b"2"), (409, b"2\n"), (422, b"")]
)
@pytest.mark.parametrize("had_cosigned", [False, True])
def test_another_history_of_the_same_length_is_an_alarm(sqlite_place, refusal, had_cosigned):
    seen, alarms = [0, None], []

    def witness(request):
        head, body, _ = request.decode().split("\n\n")
        old, (_, size, root) = int(head.split()[1]), body.split("\n")
        if old != seen[0]:
            return 409, b"%d\n" % seen[0]
        if int(size) == old and root != seen[1]:
            return refusal
        seen[:] = int(size), root
        return 200, cosign(f"{body}\n\n").encode()

    def say(text, **options):
        with sqlite_place.open(witnesses={key: url}, **options) as store:
            store.session("chat").sync.add_items([{"text": text}])
            return store.witness(), store.verify()

    key, cosign_at = cosigner("w.example", 1)
    cosign = partial(cosign_at, time=1_700_000_000)
    with serving(witness) as url:
        if had_cosigned:
            say("Hello")
        else:
            sqlite_place.open().session("chat").sync.add_items([{"text": "Hello"}])
        before = sqlite_place.dump()
        assert all(say("I agree"))
        sqlite_place.restore(before)
        witnessed, report = say("I refuse", on_alarm=alarms.append)
    assert (witnessed.absent, witnessed.alarms, report.ok) == ([], alarms, False)
    assert "first 2 events are not this store's" in alarms[0]


def test_a_conflict_that_says_nothing_of_the_root_is_no_alarm(sqlite_place):
    sqlite_place.open().session("chat").sync.add_items([{"n": 1}])
    with serving(lambda request: (409, b"")) as url:
        result = sqlite_place.open(witnesses={str(KEY): url}).witness()
    assert (len(result.absent), result.alarms) == (1, [])


def test_a_url_is_not_logged_and_settings_that_do_not_apply_are_ignored(
    sqlite_place, tsa, monkeypatch, caplog
):
    caplog.set_level("INFO")
    monkeypatch.setenv("ALL_PROXY", "socks5://127.0.0.1:9")
    monkeypatch.setenv("SSL_CERT_FILE", "/no/such/file")
    result = sqlite_place.open(tsa_url=f"{tsa.url}?key=SECRET").witness()
    assert (len(result.timestamps), "SECRET" in caplog.text) == (1, False)
