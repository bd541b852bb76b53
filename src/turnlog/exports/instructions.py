"""Finds a framework's instructions in the messages that it sends to a model as the user's."""

from turnlog.items.catalogue import parts
from turnlog.items.parts import Item
from turnlog.items.text import edit_values

_LEFT_OUT = "[instructions, which are left out]"
_DISTINCTIVE = 12  # characters
# As ChatKit, pydantic-ai and ADK mark them
_MARKS = {
    "<HiddenContext>": "</HiddenContext>",
    "<system": "</system>",
    "<<<BEGIN_SYSTEM_INSTRUCTION>>>": "<<<END_SYSTEM_INSTRUCTION>>>",
}


class Instructions:
    """Those of one session. An application may send them with marks of its own, or with none."""

    def __init__(self) -> None:
        self._texts: set[str] = set()

    def note(self, item: Item) -> None:
        texts = (str(part.content) for part in parts(item) if part.is_internal)
        self._texts.update(text for text in texts if len(text) >= _DISTINCTIVE)

    def left_out_of(self, item: Item) -> Item:
        def without(text: str) -> str:
            for opening, closing in _MARKS.items():
                if 0 <= (start := text.find(opening)) < (stop := text.rfind(closing)):
                    text = text[:start] + _LEFT_OUT + text[stop + len(closing) :]
            for each in self._texts:
                text = text.replace(each, _LEFT_OUT)
            return text

        left: Item = edit_values(item, without)
        return left
