"""What a redaction cut is worked out from its result, and only that is cut from later text."""

import json

import pytest

from turnlog.items import blank
from turnlog.items.cuts import Cuts

R = "[redacted]"
LINK = "https://files.example.com/customers/uploads/"
STORY = "I was diagnosed last spring, and have told nobody at work. Please keep it so."

# The text before and after a redaction, and a later text before and after the cuts.
CASES = {
    "a piece": ("At Mill Lane now", f"At {R} now", "To Mill\nLane, ok", f"To {R}, ok"),
    "not in a word": ("I am Ann", f"I am {R}", "Annual plan of Ann's", f"Annual plan of {R}'s"),
    "part of a word": ("In Millbrook", f"In {R}brook", "Millbrook, Mill", f"{R}, {R}"),
    "a replacement": ("At Mill Lane now", "At *** now", "Mill Lane?", f"{R}?"),
    "twice": ("4 The Row 4 The Row", f"{R} {R}", "The bus at 4 The Row", f"The bus at {R}"),
    "two pieces": ("Ann Lee met Bo", f"{R} met {R}", "Bo met Ann Lee", f"{R} met {R}"),
    "another case": ("i am ann lee", f"i am {R}", "Ann Lee, ANN LEE", f"{R}, {R}"),
    "an everyday word": ("I am Will", f"I am {R}", "I will, WILL", f"I will, {R}"),
    "in an id": ("No. 88213347", f"No. {R}", "DE0088213347", f"DE00{R}"),
    "in a number": ("PIN 4321", f"PIN {R}", "4321 of 543210", f"{R} of 543210"),
    "escapes": (json.dumps(["José"]), f'["{R}"]', "Dear José", f"Dear {R}"),
    "a short answer": ("no", R, "I have no allergies", "I have no allergies"),
    "a short number": ("2", R, "Take 2 or 2.5 mg", "Take 2 or 2.5 mg"),
    "a long link": (f"{LINK}a.png", R, f"See {LINK}a.png today", f"See {R} today"),
    "another link": (f"{LINK}a.png", R, f"See {LINK}b.pdf today", f"See {LINK}b.pdf today"),
    "an opening": (STORY, R, f"You said: {STORY[:57]}, so sure.", f"You said: {R}, so sure."),
    "a trimmed link": (f"{LINK}abc/def", R, f"{LINK}abc... (cut)", f"{R}... (cut)"),
    "a very long text": (STORY * 300, R, f"<{STORY * 300}> ends", f"<{R}> ends"),
}


@pytest.mark.parametrize("case", CASES)
def test_the_lost_text_is_cut_and_nothing_else(case):
    old, new, later, cut = CASES[case]
    assert Cuts([(old, new)], set()).data(later) == cut


def test_a_number_changes_only_if_it_was_lost():
    values = {"count": 2, "price": 19.2, "account": 77881234}
    cuts = Cuts([("2", R), ("Pay 77881234", f"Pay {R}")], set())
    assert cuts.data(values) == values | {"account": R}


@pytest.mark.parametrize(
    "item",
    [
        {"type": "function_call", "call_id": "c", "name": "f", "arguments": '{"to": "Mill Lane"}'},
        {"type": "function_call_output", "call_id": "c", "output": '{"to": "Mill Lane"}'},
        {
            "type": "ai",
            "content": "",
            "tool_calls": [
                {"type": "tool_call", "id": "c", "name": "f", "args": {"to": "Mill Lane"}}
            ],
        },
    ],
)
def test_the_values_of_an_emptied_item_are_cut(item):
    cuts = Cuts([(item, blank(item, R))], set())
    assert cuts.data("It goes to Mill Lane.") == f"It goes to {R}."
