from hypothesis import example, given
from hypothesis import strategies as st

from support.strategies import json_values
from turnlog.queries.viewer.messages import spoken

KEYS = """type role content text name arguments input output result data image_url source function
tool_calls function_call refusal summary call_id id"""
NAMES = """user assistant tool ai message function_call function_call_output tool_use tool_result
reasoning compaction input_image input_file input_audio output_text image_generation_call [1 {}"""


def objects(values):
    return st.dictionaries(st.sampled_from(KEYS.split()), values, max_size=5)


values = st.recursive(
    st.sampled_from(NAMES.split()) | json_values,
    lambda inner: st.lists(inner, max_size=2) | objects(inner),
    max_leaves=6,
)


@given(objects(values))
@example({"type": "function_call_output", "output": "[" * 900 + "]" * 900})
@example({"type": "function_call_output", "output": "[" * 90_000 + "]" * 90_000})
def test_any_item_becomes_parts_of_text(item):
    [message] = spoken([item], whole=False)
    assert isinstance(message["speaker"], str)
    for part in message["parts"]:
        assert isinstance(part["text"], str)
        assert isinstance(part.get("name"), str | None)
