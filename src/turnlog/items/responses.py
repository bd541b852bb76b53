"""OpenAI's Responses items, as the Agents SDKs store them. The camelCase keys are JavaScript's."""

import re
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from turnlog.items.anthropic import THINKING
from turnlog.items.chat import BREAKPOINT, DETAIL, LOGPROBS
from turnlog.items.responses_tools import EFFORT, ENVIRONMENT, EXECUTION, IMAGE_OPTIONS, TOOL
from turnlog.items.shapes import (
    BASE64,
    ENCRYPTED,
    EXTRA,
    FLAG,
    ID,
    JSON_TEXT,
    LINK,
    LIST,
    NUMBER,
    OBJECT,
    TEXT,
    Family,
    Many,
    OneOf,
    Put,
    Rule,
    Shape,
    Verbatim,
    each_of,
    label,
    typed,
)

NOTE = {"role": "assistant", "content": Put.REPLACEMENT}

_EMPTY_IMAGE = (
    "data:image/png;base64,iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAAC0lEQVR4nGNgAAIAAAUAAXpe"
    "qz8AAAAASUVORK5CYII="
)
_STATUS = label("completed in_progress incomplete failed searching generating interpreting calling")

# Parts of messages and of tools' outputs

_ANNOTATIONS = Many(
    typed(
        "url_citation file_citation container_file_citation file_path",
        {
            **each_of("url title filename file_id", TEXT),
            **each_of("index start_index end_index", NUMBER),
            "container_id": ID,
        },
    )
)
# Where the SDKs put what their own shapes have no field for.
_PROVIDER_DATA = Shape(
    {
        **each_of("id response_id model", ID),
        "annotations": _ANNOTATIONS,
        "logprobs": LOGPROBS,
        **each_of("encrypted_content encryptedContent thought_signature", ENCRYPTED),
        "thinking_blocks": Many(OneOf(*THINKING)),
    },
    echoes=("logprobs", "thinking_blocks"),
)
_PART: dict[str, Rule] = {
    **each_of("prompt_cache_breakpoint promptCacheBreakpoint", BREAKPOINT),
    "providerData": replace(_PROVIDER_DATA, blank=Put.NOTHING),
}
_SOURCE = OneOf(
    Shape({"data": BASE64, **each_of("id fileId url filename mediaType", TEXT)}), otherwise=BASE64
)
_MEDIA: dict[str, Rule] = {
    **_PART,
    **each_of("image_url audio_url file_data", BASE64),
    **each_of("image audio file", _SOURCE),
    **each_of("file_id file_url filename video_id transcript", TEXT),
    "detail": DETAIL,
    "execution": EXECUTION,
    "format": OneOf(
        typed(
            "audio/wav audio/mpeg audio/mp4 audio/webm audio/ogg audio/pcm", {"sample_rate": NUMBER}
        ),
        otherwise=label("wav mp3 pcm16"),
    ),
}


def _media(types: str, text_type: str) -> Shape:
    """A link with a piece cut out would be refused, so a text part takes its place."""
    return typed(types, _MEDIA, blank={"type": text_type, "text": Put.REPLACEMENT}, whole=True)


_TEXT = typed("input_text text summary_text reasoning_text", {"text": TEXT, **_PART})
_INPUT_PARTS = (
    typed("input_text", {"text": TEXT, **_PART}),
    _media("input_image input_file input_audio input_video_reference audio", "input_text"),
)
_ASSISTANT_PARTS = (
    typed(
        "output_text",
        {"text": TEXT, "annotations": _ANNOTATIONS, "logprobs": LOGPROBS, **_PART},
        blank={"type": "output_text", "text": Put.REPLACEMENT, "annotations": []},
        echoes=("logprobs",),
    ),
    typed("refusal", {"refusal": TEXT, **_PART}),
    _media("image audio", "output_text"),
)
_OUTPUT_PART = OneOf(_TEXT, *_INPUT_PARTS, _media("image file", "text"))
_OUTPUT = OneOf(_TEXT, _media("image file", "text"), otherwise=Many(_OUTPUT_PART, "text"))

# Parts of calls

_POINT = each_of("x y", NUMBER)
_COMPUTER_ACTION = OneOf(
    typed(
        "click double_click drag keypress move screenshot scroll type wait",
        {
            **_POINT,
            **each_of("scroll_x scroll_y", NUMBER),
            "button": label("left right wheel back forward"),
            "path": Many(Shape(_POINT)),
            "keys": LIST,
            "text": TEXT,
        },
    ),
    Shape({}, blank={"type": "screenshot"}),
)
_SAFETY_CHECKS = Many(Shape({"id": ID, **each_of("code message", EXTRA)}), "each")
_SHELL_LIMITS = each_of("timeout_ms timeoutMs max_output_length maxOutputLength", NUMBER)
_SHELL_OUTPUT = Shape(
    {
        **each_of("stdout stderr", TEXT),
        "outcome": typed("exit timeout", each_of("exit_code exitCode", NUMBER)),
    }
)
_WEB_ACTION = typed(
    "search open_page find_in_page find",
    {
        **each_of("query pattern url", TEXT),
        "queries": LIST,
        "sources": Many(typed("url", {"url": TEXT})),
    },
)
_WEB_RESULT = typed(
    "text_result image_result",
    {
        **each_of("snippet title url caption image_url source_website_url thumbnail_url", TEXT),
        **each_of("image_height image_width thumbnail_height thumbnail_width", NUMBER),
    },
)
_FILE_RESULT = Shape({**each_of("attributes file_id filename text", TEXT), "score": NUMBER})
_IMAGE_ERROR = Shape(
    {
        **each_of("code message param type", TEXT),
        "moderation_details": Shape(
            {"categories": LIST, "moderation_stage": label("unknown input output")}
        ),
    },
    blank=Put.NOTHING,
)
_SVG_USAGE = Shape(
    {"model": TEXT, **each_of("input_tokens output_tokens reasoning_tokens total_tokens", NUMBER)},
    blank=Put.NOTHING,
)
_MCP_ERROR = typed(
    "mcp_protocol_error mcp_tool_execution_error http_error",
    {"code": NUMBER, **each_of("message content", TEXT)},
    blank=Put.NOTHING,
)
_BOX = Shape(each_of("x y width height", NUMBER))
_VIDEO_OUTPUT = Shape(
    {
        **each_of("duration_seconds height width source_fps", NUMBER),
        "has_audio": FLAG,
        "audio": Shape({"audio_url": BASE64, "start_seconds": NUMBER}),
        "frames": Many(Shape({"image_url": BASE64, "timestamp_seconds": NUMBER})),
        "prompt_cache_breakpoint": BREAKPOINT,
    },
    blank=Put.REPLACEMENT,
    whole=True,
)
_TOOL_ENTRIES = Many(Shape(each_of("definition reference", TOOL)))


def _screenshot(key: str) -> Shape:
    fields = {**each_of("image_url data", BASE64), "file_id": TEXT, "detail": DETAIL, **_PART}
    stand_in = {"type": "computer_screenshot", key: _EMPTY_IMAGE}
    return typed("computer_screenshot", fields, blank=stand_in, whole=True)


# Items

_ITEM: dict[str, Rule] = {
    "id": ID,
    "status": _STATUS,
    "created_by": EXTRA,
    **each_of("provider_data providerData", _PROVIDER_DATA),
}
_CALLER = typed("direct program", each_of("caller_id callerId", LINK))
_NAME = each_of("name namespace", LINK)
_MCP = each_of("id name server_label serverLabel approval_request_id approvalRequestId", LINK)


def _item(types: str, fields: Mapping[str, Rule], **options: Any) -> Shape:
    return typed(types, {**_ITEM, **fields}, **options)


def _call(types: str, fields: Mapping[str, Rule]) -> Shape:
    """A call, or its output."""
    links = each_of("call_id callId", LINK)
    return _item(
        types, {**links, "caller": _CALLER, "async": FLAG, "execution": EXECUTION, **fields}
    )


_APPROVAL: dict[str, Rule] = {**_MCP, "approve": FLAG, "reason": EXTRA}
_HOSTED = (
    _item("file_search_call", {"queries": LIST, "results": Many(_FILE_RESULT)}),
    _item("web_search_call", {"action": _WEB_ACTION, "results": Many(_WEB_RESULT)}),
    _item(
        "image_generation_call",
        {
            **IMAGE_OPTIONS,
            "result": replace(BASE64, blank=None),
            "revised_prompt": EXTRA,
            "error": _IMAGE_ERROR,
            "svg_usage": _SVG_USAGE,
        },
    ),
    _item(
        "code_interpreter_call",
        {
            "code": TEXT,
            "container_id": ID,
            "outputs": Many(typed("logs image", {"logs": TEXT, "url": BASE64})),
        },
    ),
    _item("mcp_list_tools", {**_MCP, "tools": Many(TOOL), "error": EXTRA}),
    _item(
        "mcp_call mcp_approval_request",
        {**_MCP, "arguments": JSON_TEXT, "output": TEXT, "error": _MCP_ERROR},
    ),
    _item("mcp_approval_response", _APPROVAL),
)
_ITEMS = (
    *_HOSTED,
    _call("function_call", {**_NAME, "arguments": JSON_TEXT}),
    _call("custom_tool_call", {**_NAME, "input": TEXT}),
    _call(
        "function_call_output function_call_result custom_tool_call_output",
        {**_NAME, "output": _OUTPUT},
    ),
    _call(
        "hosted_tool_call",
        {
            "name": LINK,
            "arguments": JSON_TEXT,
            "output": TEXT,
            "providerData": OneOf(
                *_HOSTED,
                typed("web_search file_search code_interpreter image_generation", _ITEM),
                Shape({**_APPROVAL, "arguments": JSON_TEXT}),
            ),
        },
    ),
    _call(
        "computer_call",
        {
            "action": _COMPUTER_ACTION,
            "actions": Many(_COMPUTER_ACTION, "each"),
            "pending_safety_checks": _SAFETY_CHECKS,
            "providerData": Shape({"pending_safety_checks": _SAFETY_CHECKS}),
        },
    ),
    _call(
        "computer_call_output",
        {"output": _screenshot("image_url"), "acknowledged_safety_checks": _SAFETY_CHECKS},
    ),
    _call(
        "computer_call_result",
        {
            "output": _screenshot("data"),
            "providerData": Shape(
                each_of("acknowledged_safety_checks acknowledgedSafetyChecks", _SAFETY_CHECKS)
            ),
        },
    ),
    _call(
        "local_shell_call",
        {
            "action": typed(
                "exec",
                {
                    "command": LIST,
                    "env": OBJECT,
                    **each_of("user working_directory", EXTRA),
                    **_SHELL_LIMITS,
                },
            )
        },
    ),
    _call(
        "shell_call",
        {"action": Shape({"commands": LIST, **_SHELL_LIMITS}), "environment": ENVIRONMENT},
    ),
    _call("shell_call_output", {"output": Many(_SHELL_OUTPUT), **_SHELL_LIMITS}),
    _call(
        "apply_patch_call",
        {
            "operation": typed(
                "update_file create_file delete_file",
                {**each_of("path diff", TEXT), "moveTo": EXTRA},
            )
        },
    ),
    _call(
        "apply_patch_call_output local_shell_call_output clock_call clock_call_output",
        {"output": TEXT},
    ),
    _call("tool_search_call", {"arguments": OBJECT}),
    _call(
        "tool_search_output",
        {"tools": Many(TOOL), "toolSearchAgentName": LINK, "toolSearchMcpToolNames": Many(LINK)},
    ),
    _call("program", {"code": TEXT, "fingerprint": replace(ENCRYPTED, blank=Put.REPLACEMENT)}),
    _call("program_output", each_of("result output", TEXT)),
    _call(
        "video_metadata_call video_read_call",
        {
            **each_of("file_id video_id", TEXT),
            **each_of("start_seconds end_seconds compression", NUMBER),
            "modalities": Many(label("frames audio"), "each"),
            "frames": Shape({"fps": NUMBER, "crop": _BOX, "size": _BOX}, blank=Put.NOTHING),
        },
    ),
    _call("video_metadata_call_output video_read_call_output", {"output": _VIDEO_OUTPUT}),
    _item(
        "reasoning",
        {**each_of("summary content rawContent", Many(_TEXT)), "encrypted_content": ENCRYPTED},
    ),
    _item("compaction", {"encrypted_content": ENCRYPTED}, blank=NOTE, opaque_summary=True),
    _item("additional_tools", {"role": label("developer"), "tools": Many(TOOL)}),
    _item(
        "configuration_update",
        {
            "reasoning": Shape(
                {
                    "effort": EFFORT,
                    "experimental": Shape({"persistent": Shape({"deadline": label("24h")})}),
                }
            ),
            "text": Shape(
                {
                    "format": typed(
                        "text json_schema",
                        {"name": LINK, **each_of("schema description", TEXT), "strict": FLAG},
                    )
                },
                blank=Put.NOTHING,
            ),
            "tools": Shape(
                {**each_of("replace add", _TOOL_ENTRIES), "remove": Many(TOOL)}, blank=Put.NOTHING
            ),
        },
    ),
    _item(
        "reasoning_deadline", {"deadline": TEXT, "reason": label("updated activated turn_start")}
    ),
    _item("current_time_reminder", {"current_time": TEXT}),
    _item("compaction_trigger item_reference unknown", {}),
    # A reference may leave its type out. It is then known by an id of the provider's making.
    Shape(
        {"id": Verbatim(re.compile("[a-z]+_[0-9a-f]{24,}"), Put.ITSELF), "type": EXTRA}, tag="id"
    ),
)
_MESSAGE = {**_ITEM, "type": label("message"), "phase": label("final_answer commentary")}

FAMILY = Family(
    items=_ITEMS,
    input_fields=_MESSAGE,
    input_parts=(*_INPUT_PARTS, *_ASSISTANT_PARTS),
    assistant_fields=_MESSAGE,
    assistant_parts=(*_ASSISTANT_PARTS, *_INPUT_PARTS),
)
