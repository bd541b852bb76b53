import base64
from contextlib import suppress

import pytest
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey
from hypothesis import given, settings
from hypothesis import strategies as st

from support.strategies import mutations, texts
from turnlog import FormatError
from turnlog.format.checkpoints import Checkpoint, Signer, Verifier

SIGNER = Signer("turnlog/test", bytes(range(32)))
SIGNED = SIGNER.sign("turnlog/test", 12, bytes(32))
TEXT = str(SIGNED)


def test_the_text_is_a_signed_note_that_other_tools_can_check():
    body, signature_line = TEXT.split("\n\n")
    assert body.split("\n") == ["turnlog/test", "12", "A" * 43 + "="]
    dash, name, signature = signature_line.split(" ")
    key_name, key_id, key = str(SIGNER.verifier).split("+", 2)
    signature, key = base64.b64decode(signature), base64.b64decode(key)
    assert (dash, name, signature[:4].hex(), key[0]) == ("—", key_name, key_id, 1)
    Ed25519PublicKey.from_public_bytes(key[1:]).verify(signature[4:], f"{body}\n".encode())


@pytest.mark.parametrize("text", [TEXT.strip(), TEXT + "\n", "\ufeff" + TEXT.replace("\n", "\r\n")])
def test_it_survives_editors_and_shells(text):
    assert Checkpoint.parse(text) == SIGNED


@pytest.mark.parametrize("blank", ["  ", "\t", "\xa0", "\u202f", "\u200b", " \t\xa0"])
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_pasted_white_space_is_forgiven(blank, newline):
    def pasted(text):
        lines = ["", *text.replace(" ", blank).split("\n")]
        return newline.join(blank + line + blank for line in lines)

    assert str(Checkpoint.parse(pasted(TEXT))) == TEXT
    assert str(Verifier.parse(pasted(str(SIGNER.verifier)))) == str(SIGNER.verifier)
    with pytest.raises(FormatError):
        Checkpoint.parse_exact(pasted(TEXT))
    with pytest.raises(FormatError):
        Checkpoint.parse(TEXT.replace("\n12\n", f"\n1{blank}2\n"))
    for changed in (TEXT.replace("test\n", f"te{blank}st\n"), TEXT.replace("\n\n", "\nmore\n\n")):
        assert not SIGNER.verifier.has_signed(Checkpoint.parse(pasted(changed)).note)


@pytest.mark.parametrize("parse", [Checkpoint.parse, Verifier.parse])
def test_empty_text_is_called_empty(parse):
    with pytest.raises(FormatError, match="is empty"):
        parse(" \r\n")


def test_a_witness_may_cosign_but_cannot_stand_in():
    witnessed = str(Signer("witness", bytes(32)).sign("turnlog/test", 12, bytes(32)))
    assert SIGNER.verifier.has_signed(Checkpoint.parse(TEXT + witnessed.split("\n\n")[1]).note)
    assert not SIGNER.verifier.has_signed(Checkpoint.parse(witnessed).note)


@pytest.mark.parametrize(
    "text",
    ["", "checkpoint.txt", TEXT.split("—")[0], TEXT.replace("\n12\n", "\n012\n"), TEXT[:-10]],
)
def test_a_malformed_checkpoint_is_refused(text):
    with pytest.raises(FormatError, match="checkpoint is malformed"):
        Checkpoint.parse(text)


@settings(max_examples=1000)
@given(texts | mutations(TEXT, texts))
def test_no_text_crashes_the_parser_or_passes_for_another_tree(text):
    with suppress(FormatError):
        checkpoint = Checkpoint.parse(text)
        assert checkpoint.note.body == SIGNED.note.body or not SIGNER.verifier.has_signed(
            checkpoint.note
        )


@settings(max_examples=500)
@given(mutations(str(SIGNER.verifier), texts) | st.none())
def test_a_verifier_key_is_read_exactly_or_refused(text):
    with suppress(FormatError):
        assert str(Verifier.parse(text)) == str(SIGNER.verifier)
