import io
import json

import pytest


@pytest.fixture
def load(store):
    """Imports a value as a JSON file."""
    return lambda value, **options: store.import_from(
        io.BytesIO(json.dumps(value).encode()), **options
    )
