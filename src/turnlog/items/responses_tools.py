"""The definitions of tools that some Responses items carry.

Blanking drops a definition whole, so one loose shape serves for every kind of tool.
"""

from turnlog.items.shapes import (
    BASE64,
    FLAG,
    ID,
    LINK,
    NUMBER,
    TEXT,
    Many,
    OneOf,
    Rule,
    Shape,
    each_of,
    label,
    typed,
)

EXECUTION = label("server client")
EFFORT = label("medium none minimal low high xhigh max")
IMAGE_OPTIONS: dict[str, Rule] = {
    "action": label("auto generate edit"),
    "background": label("auto transparent opaque"),
    "output_format": label("png webp jpeg gif svg"),
    "quality": label("auto low medium high xhigh max"),
    "size": label("1024x1024 1024x1536 1536x1024 auto"),
}

_LEVEL = label("auto low medium high")
_SECRET = Shape(each_of("domain name value", TEXT))
_SKILL = Shape(
    {
        "type": label("skill_reference inline"),
        "skill_id": ID,
        **each_of("name description path version", TEXT),
        "source": typed("base64", {"data": BASE64, "media_type": label("application/zip")}),
    }
)
ENVIRONMENT = typed(
    "local auto container_auto container_reference",
    {
        "container_id": ID,
        "file_ids": TEXT,
        "memory_limit": label("1g 4g 16g 64g"),
        "network_policy": typed(
            "disabled allowlist", {"allowed_domains": TEXT, "domain_secrets": Many(_SECRET)}
        ),
        "skills": Many(_SKILL),
    },
)
_COMPARISON = typed("eq ne gt gte lt lte in nin and or", each_of("key value filters", TEXT))
_TOOL_FILTER = Shape({"read_only": FLAG, "tool_names": Many(LINK)})
_FIELDS: dict[str, Rule] = {
    "type": label(
        """function custom namespace mcp file_search tool_search code_interpreter computer
        computer_use_preview web_search web_search_2025_08_26 web_search_preview
        web_search_preview_2025_03_11 image_generation local_shell shell apply_patch clock
        programmatic_tool_calling video_read tool_reference"""
    ),
    **each_of("name functionName namespace server_label", LINK),
    **each_of("description parameters input_schema output_schema annotations model", TEXT),
    **each_of("authorization headers server_description server_url tunnel_id", TEXT),
    **each_of("async strict defer_loading external_web_access", FLAG),
    **each_of("max_num_results display_height display_width output_compression", NUMBER),
    **each_of("frame_count frame_duration_ms partial_images", NUMBER),
    **each_of("search_context_size complexity input_fidelity moderation", _LEVEL),
    **IMAGE_OPTIONS,
    "allowed_callers": Many(label("direct programmatic")),
    "allowed_tools": OneOf(_TOOL_FILTER, otherwise=Many(LINK)),
    "connector_id": label(
        """connector_dropbox connector_gmail connector_googlecalendar connector_googledrive
        connector_microsoftteams connector_outlookcalendar connector_outlookemail
        connector_sharepoint"""
    ),
    "container": OneOf(ENVIRONMENT, otherwise=ID),
    "environment": OneOf(ENVIRONMENT, otherwise=label("browser windows mac linux ubuntu")),
    "execution": EXECUTION,
    "filters": Shape({**_COMPARISON.fields, "filters": Many(_COMPARISON), "allowed_domains": TEXT}),
    "format": typed("text grammar", {"definition": TEXT, "syntax": label("lark regex")}),
    "image_settings": Shape({"caption": FLAG, "max_results": NUMBER}),
    "input_image_mask": Shape({"file_id": TEXT, "image_url": BASE64}),
    "ranking_options": Shape(
        {
            "hybrid_search": Shape(each_of("embedding_weight text_weight", NUMBER)),
            "ranker": label("auto default-2024-11-15"),
            "score_threshold": NUMBER,
        }
    ),
    "require_approval": OneOf(
        Shape(each_of("always never", _TOOL_FILTER)), otherwise=label("always never")
    ),
    "search_content_types": Many(label("text image")),
    "svg": Shape({"model": TEXT, "reasoning": Shape({"effort": EFFORT})}),
    "user_location": typed("approximate", each_of("city country region timezone", TEXT)),
    "vector_store_ids": Many(ID),
}
TOOL = Shape({**_FIELDS, "tools": Many(Shape(_FIELDS))})
