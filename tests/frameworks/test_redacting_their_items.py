"""Each kind of message that a framework has loses its text to a redaction, and still loads."""

import json
import re
from datetime import UTC, datetime

import pytest
from chatkit.types import ThreadItem
from google.adk.events import Event
from pydantic import TypeAdapter
from pydantic_ai import messages as ai

from turnlog.adapters.frameworks import load
from turnlog.adapters.pydantic_ai.records import as_items, as_message
from turnlog.errors import InvalidItemError
from turnlog.format.items import encode
from turnlog.items import Redactor, blank, first_match, is_opaque_summary
from turnlog.items.display import public, speaker_and_text
from turnlog.items.masks import Mask
from turnlog.items.matcher import matcher_for
from turnlog.queries.viewer.parts import speaker_and_parts

S, URL = "Mill Lane 7", "https://example.com/Mill Lane 7.png"
BYTES = bytes(range(256))
_chatkit = TypeAdapter(ThreadItem)


def of_pydantic_ai():
    image = ai.BinaryContent(BYTES, media_type="image/png")
    asked = [
        ai.SystemPromptPart(S),
        ai.UserPromptPart([S, image, ai.ImageUrl(URL), ai.CachePoint(), ai.TextContent(S)]),
        ai.UserPromptPart([ai.StructuredContent({"street": S}), ai.UploadedFile(S, "openai")]),
        ai.ToolReturnPart("find", {"street": S}, "c1", metadata={"street": S}),
        ai.ToolReturnPart("find", [S, image], "c1", outcome="failed"),
        ai.RetryFeedbackPart(S, retry=ai.RetryInfo("model_retry", attempt=1)),
        ai.SpeechPart(speaker="user", transcript=S, audio=image),
        ai.InstructionDeltaPart(id=None, content=S),
    ]
    cited = [ai.Citation([ai.WebCitationSource(URL, excerpts=[S])])]
    answered = [
        ai.TextPart(S, citations=cited),
        ai.ThinkingPart(S, signature="c2ln"),
        ai.ToolCallPart("find", json.dumps({"street": S}), "c1"),
        ai.NativeToolCallPart("web_search", {"query": S}, "c2", provider_name="openai"),
        ai.NativeToolReturnPart("web_search", [{"url": URL}], "c2", provider_name="openai"),
        ai.CompactionPart(S),
    ]
    messages = [ai.ModelRequest([each], instructions=S, metadata={S: S}) for each in asked]
    messages += [ai.ModelResponse([each, ai.FilePart(image)], model_name="m") for each in answered]
    return [(as_message, each) for each in as_items(messages)]


def of_adk():
    def said(**part):
        return {"content": {"role": "model", "parts": [part]}}

    call = {"id": "c1", "name": "refund", "args": {"street": S}}
    asks = {"originalFunctionCall": call, "toolConfirmation": {"hint": S, "confirmed": False}}
    summary = {
        "start_timestamp": 1.5,
        "end_timestamp": 2,
        "compacted_content": said(text=S)["content"],
    }
    events = [
        said(text=S, thought=True, thought_signature=BYTES),
        said(inline_data={"data": BYTES, "mime_type": "image/png", "display_name": S}),
        said(file_data={"file_uri": URL, "mime_type": "image/png"}),
        said(function_call={"id": "c2", "name": "adk_request_confirmation", "args": asks}),
        said(function_response={"id": "c1", "name": "refund", "response": {"to": S}}),
        {"actions": {"state_delta": {"street": S, S: 1}, "artifact_delta": {S: 7}}},
        {"actions": {"compaction": summary}},
        {"output": {"street": S}, "error_message": S, "input_transcription": {"text": S}},
    ]
    rest = {"author": "a", "usage_metadata": {"total_token_count": 7}, "finish_reason": "STOP"}
    dumps = (Event(**each, **rest).model_dump_json(exclude_none=True) for each in events)
    return [(Event.model_validate_json, json.loads(each)) for each in dumps]


def of_chatkit():
    source = {"type": "url", "title": S, "url": URL}
    tag = {"type": "input_tag", "id": "7", "text": S, "data": {"street": S}}
    photo = {"type": "image", "id": "a", "name": S, "mime_type": "image/png"}
    photo["preview_url"] = "https://example.com/7"
    text = {"type": "output_text", "text": S, "annotations": [{"source": source, "index": 7}]}
    task = {"type": "web_search", "title": S, "queries": [S], "sources": [source]}
    question = {"type": "multiple_choice", "id": "q", "question": S, "options": [{"value": S}]}
    fields = {
        "user_message": {"content": [tag], "attachments": [photo], "inference_options": {}},
        "assistant_message": {"content": [text]},
        "client_tool_call": {"call_id": "c", "name": "n", "arguments": {"street": S}, "output": S},
        "widget": {"widget": {"type": "Card", "children": [{"type": "Title", "value": S}]}},
        "generated_image": {"image": {"id": "i", "url": URL}},
        "structured_input": {"inputs": [question | {"answer": {"values": [S]}}]},
        "task": {"task": {"type": "thought", "content": S}},
        "workflow": {"workflow": {"type": "custom", "tasks": [task], "summary": {"title": S}}},
        "hidden_context_item": {"content": {"street": S}},
        "sdk_hidden_context": {"content": S},
    }
    common = {"id": "i", "thread_id": "t", "created_at": datetime.now(UTC)}
    made = (_chatkit.validate_python({"type": k, **common, **v}) for k, v in fields.items())
    return [(_chatkit.validate_json, each.model_dump(mode="json")) for each in made]


EDITS = {
    "a text": Redactor(matcher_for(S), "[redacted]").item,
    "every word": Redactor(matcher_for(re.compile("[A-Za-z]+")), "[redacted]").item,
    "everything": Redactor(matcher_for(re.compile("(?s).+")), "").item,
    "every digit": Mask(lambda text: re.sub(r"\d", "#", text)).item,
    "the item": lambda item: blank(item, "[redacted]"),
}


def loaded(validate, item):
    data = encode(item, "An item")
    return validate(data) if validate is as_message else load(validate, data)


@pytest.mark.parametrize("edit", EDITS)
@pytest.mark.parametrize("samples", [of_pydantic_ai, of_adk, of_chatkit])
def test_the_text_goes_and_no_part_does(samples, edit, caplog):
    for validate, item in samples():
        assert first_match(matcher_for(S), item)
        left = EDITS[edit](item)
        assert S not in json.dumps(left), item
        after = loaded(validate, left)
        assert len(getattr(after, "parts", ())) == len(item.get("parts", ())), item
        assert S not in repr([speaker_and_parts(left), speaker_and_text(left)])
        # Only what takes the names of fields with it has to be loaded without some.
        assert edit in ("every word", "everything") or not caplog.records, item


@pytest.mark.parametrize("samples", [of_pydantic_ai, of_adk, of_chatkit])
def test_each_is_read_into_parts_and_a_mask_leaves_its_files(samples):
    for _, item in samples():
        assert not speaker_and_text(item)[1].startswith('{"id"')
        assert EDITS["a text"](EDITS["a text"](item)) == EDITS["a text"](item)
        assert Mask(lambda text: text.replace("AAECAwQF", "")).item(item) == item


def test_a_name_that_runs_across_two_parts_of_a_message_is_found():
    [item] = as_items([ai.ModelResponse([ai.TextPart("It is Mill "), ai.TextPart("Lane 7.")])])
    assert "Mill" not in json.dumps(EDITS["a text"](item))


def test_a_summary_that_only_the_model_can_read_is_destroyed_whole():
    [item] = as_items(
        [ai.ModelResponse([ai.CompactionPart(encrypted_content="AA", kind="opaque")])]
    )
    assert is_opaque_summary(item)
    assert loaded(as_message, EDITS["the item"](item)).parts == [ai.TextPart("[redacted]")]


def test_what_is_the_applications_own_is_not_public():
    secret = {"authConfig": {"client_secret": "OWN"}}
    parts = [
        {"text": "theirs"},
        {"function_call": {"name": "adk_request_credential", "args": secret}},
    ]
    actions = {"state_delta": {"app:key": "OWN"}, "requested_auth_configs": secret}
    event = {"invocation_id": "", "content": {"parts": parts}, "actions": actions}
    upload = {"name": "theirs", "upload_descriptor": {"headers": {"Authorization": "OWN"}}}
    request = ai.ModelRequest(
        [ai.SystemPromptPart("OWN"), ai.UserPromptPart("theirs")], instructions="OWN"
    )
    for item in (event, {"type": "user_message", "attachments": [upload]}, *as_items([request])):
        assert re.findall("OWN|theirs", json.dumps(public(item))) == ["theirs"]


@pytest.mark.parametrize("validate", [as_message, _chatkit.validate_json])
def test_an_item_of_another_framework_is_refused(validate):
    with pytest.raises(InvalidItemError, match="not one of the framework's own"):
        loaded(validate, {"role": "user", "content": "hello"})
