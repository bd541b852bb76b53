import json

from hypothesis import example, given, settings

from support.strategies import json_objects
from turnlog.format.items import decode_items, encode_items


@settings(max_examples=500)
@given(json_objects)
@example({"big": [2**64, -(2**63) - 1, 10**400], "small": [5e-324, -0.0, 1e22, 1.0]})
@example({1: "a", "1": "b", None: (1, 2), 2.5: True, False: float("-inf")})
@example({"pair": "\ud83d\ude00", "after a backslash": "\\\ud800"})
def test_an_item_comes_back_as_the_json_module_would_give_it(item):
    assert repr(decode_items(encode_items([item]))) == repr([json.loads(json.dumps(item))])
