"""The estimate that a token budget uses when it has no counter."""

import base64
import json
import random

import pytest

from turnlog.items.tokens import MEDIA_TOKENS, estimate

DATA = base64.b64encode(random.Random(0).randbytes(300_000)).decode()
URL = f"data:image/png;base64,{DATA}"


def message(content):
    return {"role": "user", "content": content}


@pytest.mark.parametrize(
    ("text", "tokens"),
    [
        ("Where is my parcel?", 7),
        ("getURL(12345)", 8),
        ("да", 2),
        ("荷物", 4),
        ("📦", 3),
        ("\ud83d", 2),
    ],
    ids=ascii,
)
def test_text_is_counted_as_the_manual_says(text, tokens):
    assert estimate(message(text)) - estimate(message("")) == tokens


@pytest.mark.parametrize(
    "part",
    [
        {"type": "input_image", "image_url": URL},
        {"type": "input_image", "image_url": "https://example.com/parcel.png"},
        {"type": "input_image", "file_id": "file-1"},
        {"type": "input_file", "filename": "label.pdf", "file_data": URL},
        {"type": "input_audio", "input_audio": {"data": DATA, "format": "wav"}},
        {"type": "image_url", "image_url": {"url": URL}},
        {"type": "image", "source": {"type": "base64", "data": DATA}},
        {"type": "document", "source": {"type": "base64", "data": DATA}},
        {"inlineData": {"mimeType": "image/png", "data": DATA}},
        {"image": {"format": "png", "source": {"bytes": DATA}}},
        {"type": "image", "image": DATA},
    ],
)
def test_an_attachment_costs_the_same_whatever_its_size(part):
    assert MEDIA_TOKENS < estimate(message([part])) < MEDIA_TOKENS + 100


def test_so_does_an_image_that_a_tool_made():
    screenshot = {"type": "computer_screenshot", "image_url": URL}
    for item in (
        {"type": "image_generation_call", "result": DATA},
        {"type": "computer_call_output", "call_id": "a", "output": screenshot},
    ):
        assert MEDIA_TOKENS < estimate(item) < MEDIA_TOKENS + 100


def test_base64_that_the_model_reads_is_text():
    for item in (
        message(URL),
        {"type": "function_call_output", "output": json.dumps({"data": DATA})},
        message([{"type": "tool_use", "input": {"data": DATA}}]),
        {"type": "reasoning", "encrypted_content": DATA},
        message([{"type": "redacted_thinking", "data": DATA}]),
    ):
        assert estimate(item) > len(DATA) / 4
