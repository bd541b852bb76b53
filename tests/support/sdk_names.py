"""The SDK's private names, as the adapter declares them."""

from turnlog.adapters.openai import private
from turnlog.adapters.openai.features import Feature, Frame

FEATURES = {name: each for name, each in vars(private).items() if isinstance(each, Feature)}


def words_of(name):
    return [name.function, *name.variables] if isinstance(name, Frame) else [name.name]
