import random

import msgspec

from turnlog.format import spans
from turnlog.format.events import DIGEST_BYTES, Header, Splice, StoredEvent
from turnlog.format.head import Head, apply, encode_head


class Lists:
    """A head at the real page size, beside the list of ids that it should stand for."""

    def __init__(self):
        self.head, self.pages, self.expected = Head(), {}, []

    def load(self, pages):
        return [self.pages[page.number] for page in pages]

    def splice(self, start, stop, added):
        new = list(range(self.head.next_id, self.head.next_id + added))
        splice = Splice(start, spans.from_ids(self.expected[start:stop]), spans.from_ids(new))
        header = Header(1, "edit", 1, b"", b"", splice, 0, bytes(DIGEST_BYTES * added))
        self.head, pages = apply(self.head, StoredEvent(1, header, b""), self.load)
        self.pages.update(pages)
        self.expected[start:stop] = new

    def ids(self, start, stop):
        parts = spans.cut(self.head.parts, start, stop, self.load)
        return spans.ids(spans.flatten(parts, self.load))

    def height(self):
        return max(part.height for part in self.head.parts if isinstance(part, msgspec.Struct))


def test_regenerating_for_ever_keeps_the_head_small_and_the_tree_shallow():
    lists = Lists()
    for count in range(5000):
        lists.splice(count, count, 2)
        lists.splice(count + 1, count + 2, 0)
    assert lists.ids(0, 5000) == list(range(0, 10_000, 2))
    assert len(encode_head(lists.head)) < 2500
    assert lists.height() <= 3


def test_edits_anywhere_keep_every_slice_right_and_the_tree_shallow():
    rng, lists = random.Random(1), Lists()
    for _ in range(3000):
        start = rng.randint(0, len(lists.expected))
        lists.splice(start, min(start + rng.randint(0, 2), len(lists.expected)), rng.randint(0, 4))
        low = rng.randint(0, len(lists.expected))
        assert lists.ids(low, low + 20) == lists.expected[low : low + 20]
        assert len(lists.head.parts) <= spans.MAX_PARTS
    assert lists.ids(0, lists.head.count) == lists.expected
    assert lists.height() <= 12
