"""The content blocks of Anthropic's Messages API."""

from dataclasses import replace

from turnlog.items.parts import Item, Part, call, other_fields, result
from turnlog.items.shapes import (
    BASE64,
    ENCRYPTED,
    EXTRA,
    FLAG,
    ID,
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
    each_of,
    label,
    typed,
)

CACHE_CONTROL = typed("ephemeral", {"ttl": label("5m 1h")}, blank=Put.NOTHING)

_NOTE = {"type": "text", "text": Put.REPLACEMENT}
_CACHING: dict[str, Rule] = {"cache_control": CACHE_CONTROL}
_CITABLE: dict[str, Rule] = {**_CACHING, "citations": Shape({"enabled": FLAG})}

# The API checks the thinking against its signature.
THINKING = (
    typed("thinking", {"thinking": TEXT, "signature": ENCRYPTED}, blank=_NOTE, whole=True),
    typed("redacted_thinking", {"data": ENCRYPTED}, blank=_NOTE, whole=True),
)

_CITATION = typed(
    """char_location page_location content_block_location web_search_result_location
    search_result_location""",
    {
        **each_of("cited_text document_title title url source file_id", TEXT),
        **each_of("document_index search_result_index start_char_index end_char_index", NUMBER),
        **each_of("start_page_number end_page_number start_block_index end_block_index", NUMBER),
        "encrypted_index": ENCRYPTED,
    },
)
_TEXT = typed("text", {"text": TEXT, "citations": Many(_CITATION), **_CACHING}, blank=_NOTE)

_MEDIA_TYPE = label("text/plain image/jpeg image/png image/gif image/webp application/pdf")
_EMPTY_SOURCE = {"type": "text", "media_type": "text/plain", "data": Put.REPLACEMENT}
_FILE = typed(
    "base64 url file",
    {"data": BASE64, "media_type": _MEDIA_TYPE, **each_of("url file_id", TEXT)},
    blank=_EMPTY_SOURCE,
    whole=True,
)
_IMAGE = typed(
    "image",
    {
        "source": _FILE,
        "transformations": Shape({"oversized_image": label("downsize error")}),
        **_CACHING,
    },
    blank=_NOTE,
    whole=True,
)
_SOURCE = OneOf(
    typed("text", {"data": TEXT, "media_type": _MEDIA_TYPE}),
    typed("content", {"content": Many(OneOf(_TEXT, _IMAGE), "text")}),
    _FILE,
)
_DOCUMENT = typed("document", {"source": _SOURCE, **each_of("title context", EXTRA), **_CITABLE})
_CONTENT = (
    _TEXT,
    _IMAGE,
    replace(_DOCUMENT, blank=_NOTE),
    typed(
        "search_result",
        {"content": Many(_TEXT), **each_of("source title", TEXT), **_CITABLE},
        blank=_NOTE,
    ),
    typed("container_upload", {"file_id": TEXT, **_CACHING}, blank=_NOTE, whole=True),
)

_TOOL_REFERENCE = typed("tool_reference", {"tool_name": LINK, **_CACHING})
_BROWSER_STATE = typed(
    "browser_state",
    {
        "tabs": Many(Shape({"tab_id": ID, "title": TEXT, "url": TEXT, "active": FLAG})),
        "state_changes": Many(
            typed(
                "tab_opened download_started download_completed download_failed",
                {
                    **each_of("tab_id download_id", ID),
                    **each_of("url path error", TEXT),
                    "size_bytes": NUMBER,
                },
            )
        ),
        **_CACHING,
    },
)
_ERROR_CODE = label(
    """unavailable invalid_tool_input max_uses_exceeded too_many_requests query_too_long
    request_too_large url_too_long url_not_allowed url_not_in_prior_context url_not_accessible
    unsupported_content_type content_too_large execution_time_exceeded output_file_too_large
    file_not_found"""
)
_RUN: dict[str, Rule] = {
    "content": Many(typed("code_execution_output bash_code_execution_output", {"file_id": TEXT})),
    "return_code": NUMBER,
    **each_of("stdout stderr", TEXT),
}
_SERVER_RESULT = OneOf(
    typed(
        """web_search_tool_result_error web_fetch_tool_result_error tool_search_tool_result_error
        code_execution_tool_result_error bash_code_execution_tool_result_error
        text_editor_code_execution_tool_result_error""",
        {"error_code": _ERROR_CODE, "error_message": EXTRA},
    ),
    typed("web_fetch_result", {"content": _DOCUMENT, "url": TEXT, "retrieved_at": EXTRA}),
    typed("code_execution_result bash_code_execution_result", _RUN),
    typed(
        "encrypted_code_execution_result",
        {**_RUN, "encrypted_stdout": ENCRYPTED},
        blank={
            "type": "code_execution_result",
            "content": [],
            "return_code": 0,
            "stdout": Put.REPLACEMENT,
            "stderr": "",
        },
    ),
    typed(
        """text_editor_code_execution_view_result text_editor_code_execution_create_result
        text_editor_code_execution_str_replace_result""",
        {
            "content": TEXT,
            "lines": LIST,
            "file_type": label("text image pdf"),
            "is_file_update": FLAG,
            **each_of("num_lines start_line total_lines", NUMBER),
            **each_of("new_lines new_start old_lines old_start", NUMBER),
        },
    ),
    typed("tool_search_tool_search_result", {"tool_references": Many(_TOOL_REFERENCE)}),
    otherwise=Many(
        typed(
            "web_search_result",
            {**each_of("title url page_age", TEXT), "encrypted_content": ENCRYPTED},
        )
    ),
)

_TOOL: dict[str, Rule] = {
    "caller": typed("direct code_execution_20250825 code_execution_20260120", {"tool_id": LINK}),
    "toolset_name": LINK,
    **_CACHING,
}
_BLOCKS = (
    *_CONTENT,
    *THINKING,
    typed(
        "tool_use server_tool_use mcp_tool_use",
        {**each_of("id name server_name", LINK), "input": OBJECT, **_TOOL},
        ties=True,
    ),
    typed(
        "tool_result mcp_tool_result",
        {
            "tool_use_id": LINK,
            "content": Many(OneOf(*_CONTENT, _TOOL_REFERENCE, _BROWSER_STATE), "text"),
            "is_error": FLAG,
            "status": label("completed running failed"),
            **_TOOL,
        },
        ties=True,
    ),
    typed(
        """web_search_tool_result web_fetch_tool_result tool_search_tool_result
        code_execution_tool_result bash_code_execution_tool_result
        text_editor_code_execution_tool_result""",
        {"tool_use_id": LINK, "content": _SERVER_RESULT, **_TOOL},
        ties=True,
    ),
)


def block_parts(block: Item) -> list[Part]:
    """Reads thinking, a tool call or a result. Suffixes also find the types of newer tools."""
    kind = str(block.get("type"))
    if kind in ("thinking", "redacted_thinking"):
        readable = other_fields(block, "signature", "data")
        return [Part("reasoning", "assistant", block.get("thinking"), block=readable)]
    if kind.endswith("tool_use"):
        return [call(block, block.get("id"))]
    if kind.endswith("tool_result"):
        return [result(block, block.get("tool_use_id"))]
    return []


FAMILY = Family(input_blocks=_BLOCKS, assistant_blocks=_BLOCKS, block_parts=block_parts)
