"""Masks, which change each text on its way into the store."""

import inspect
from collections.abc import Callable, Container, Iterable
from functools import cache

from turnlog.errors import InvalidItemError
from turnlog.format import items
from turnlog.items import texts_of
from turnlog.items.api_keys import mask_api_keys
from turnlog.items.cards import mask_cards
from turnlog.items.emails import mask_emails
from turnlog.items.ibans import mask_ibans
from turnlog.items.serialized import is_known_format
from turnlog.items.walk import Walk

# By the names that a store's policy knows them by.
NAMED_MASKS: dict[str, Callable[[str], str]] = {
    "cards": mask_cards,
    "ibans": mask_ibans,
    "emails": mask_emails,
    "api_keys": mask_api_keys,
}


class Mask(Walk):
    """Walks items and data with the user's function."""

    def __init__(
        self, function: Callable[[str], str], stored: Callable[[], Container[str]] = frozenset
    ) -> None:
        if not callable(function) or inspect.iscoroutinefunction(function):
            raise TypeError("mask must be a function from a str to a str, and not async.")
        super().__init__(self._checked, "[masked]")
        self._function, self._stored = function, stored

    def sparing(self, stored: Callable[[], Iterable[object]]) -> "Mask":
        """Returns the same mask, for content that may repeat the items or data that `stored` gives.

        `stored` is called once at most, and only if the mask changes something.
        """
        return Mask(self._function, cache(lambda: set(texts_of(list(stored())))))

    def encoded(self, data: bytes) -> bytes:
        """Masks an encoded item. One that it leaves alone keeps its bytes."""
        item = items.decode(data)
        return data if (masked := self.item(item)) == item else items.encode(masked, "An item")

    def _checked(self, text: str) -> str:
        if not isinstance(masked := self._function(text), str):
            raise TypeError(
                f"mask must return a str, not {type(masked).__name__}. Nothing was stored."
            )
        return masked

    def _text(self, text: str) -> str:
        masked = super()._text(text)
        # If the mask rests on its own result, a text that it changes is older than the mask.
        if masked != text and text in self._stored() and super()._text(masked) != masked:
            return text
        return masked

    def _typed(self, text: str) -> str:
        """A date or an id would be lost whole for the few digits that a mask is after."""
        return text

    def _serialized(self, stored: str) -> str:
        if not is_known_format(stored):
            raise InvalidItemError(
                "The mask cannot look into a value that the graph's own serializer wrote. Nothing "
                "was stored; leave serde out, or give one that writes LangGraph's MessagePack."
            )
        return super()._serialized(stored)
