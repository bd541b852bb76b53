"""The SDK's private names, as the adapter declares them."""

import pytest

from turnlog.adapters.openai import private
from turnlog.adapters.openai.features import Feature, Frame

FEATURES = {name: each for name, each in vars(private).items() if isinstance(each, Feature)}
needs_a_compactor = pytest.mark.skipif(
    "sys.modules.get('agents') and sys.modules['agents'].__version__.startswith('0.20.')",
    reason="The oldest supported SDK serves only plain sessions.",
)


def words_of(name):
    return [name.function, *name.variables] if isinstance(name, Frame) else [name.name]
