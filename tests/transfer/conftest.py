import io
import json

import pytest

from support import rounds
from turnlog.format import paging
from turnlog.imports import importing, json_source, long_json
from turnlog.keys import spool
from turnlog.storage import foreign


@pytest.fixture
def load(store):
    """Imports a value as a JSON file."""
    return lambda value, **options: store.import_from(
        io.BytesIO(json.dumps(value).encode()), **options
    )


@pytest.fixture
def mebibyte(monkeypatch):
    """The unit of the tests of memory. In their quick form it shrinks, and the buffers with it."""
    shrinking = rounds(8, 1)
    for module, name in [
        (foreign, "_PIECE"),
        (importing, "_BYTES_IN_AN_EVENT"),
        (json_source, "_PIECE"),
        (long_json, "PIECE"),
        (paging, "BYTES"),
        (paging, "ROWS"),
        (spool, "BYTES_IN_MEMORY"),
    ]:
        monkeypatch.setattr(module, name, getattr(module, name) // shrinking)
    return 2**20 // shrinking
