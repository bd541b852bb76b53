"""Prices model calls, from the user's own prices or else from those of genai-prices.

The library takes too long to price each of many calls. So it is asked what one token of each kind
adds at a price, and those rates are applied here.
"""

import math
import re
from bisect import bisect_left
from collections.abc import Callable, Mapping
from contextlib import suppress
from datetime import UTC, datetime
from decimal import Decimal
from functools import cache
from importlib.util import find_spec
from typing import Any, NamedTuple

from turnlog.arguments import Prices
from turnlog.format.runs import CallFacts

_KINDS = "input", "output", "cached", "cache_write"
# How the library reads each API's usage, by a key that tells that from the later ones.
_READERS = {
    "usageMetadata": ("google", "default"),
    "prompt_tokens": ("openai", "chat"),
    "input_tokens_details": ("openai", "responses"),
    "input_tokens": ("anthropic", "default"),
}
_BEDROCK_NAME = re.compile(r"([a-z-]+\.){1,2}[a-z]")  # as in us.anthropic.claude
_MOST_TOKENS = 10**10  # in one call. A larger count is a mistake.
_MILLION = 1_000_000
_HALF_AN_HOUR = 1800  # seconds. Prices change with the date, and some with the time of day.
_DIGITS = 12  # of a cost, past which a sum of floats has only noise


class _Rates(NamedTuple):
    """What a request costs, and what each token adds. The last three are among the first two."""

    request: float
    input: float
    output: float | None
    cached: float
    cache_write: float
    reasoning: float


class _Tariff(NamedTuple):
    thresholds: list[int]  # With more input tokens than one of these, the next rates apply to all.
    rates: list[_Rates]
    listed: Any = None  # the library's price that these come from


def has_list_prices() -> bool:
    return find_spec("genai_prices") is not None


def rounded(cost: float) -> float:
    return round(cost, _DIGITS)


class PriceList:
    """Prices calls for one question. It remembers what it has looked up."""

    def __init__(self, own: Prices | None) -> None:
        if not isinstance(own, Mapping | None):
            raise TypeError(f"prices must be a dict by model, not {type(own).__name__}.")
        self._own = {model: _own_tariff(model, price) for model, price in (own or {}).items()}
        self._tariff = cache(self._look_up)
        self._listed = cache(_listed_model if has_list_prices() else lambda *_: None)
        self._by_price: dict[object, _Tariff | None] = {}

    def cost(self, call: CallFacts) -> float | None:
        """Returns None if the call's usage or its price is unknown."""
        if not call.counts:
            return None
        period = call.seconds // _HALF_AN_HOUR
        tariff = self._tariff(
            call.response_model, call.model, call.endpoint, call.service_tier, period
        )
        if not tariff:
            return None
        _, given, made, total, cached, written, reasoned, _ = call.counts
        request, for_input, for_output, for_cached, for_written, for_reasoning = tariff.rates[
            bisect_left(tariff.thresholds, given)
        ]
        if not (0 <= given < _MOST_TOKENS and 0 <= made < _MOST_TOKENS):
            return None
        if call.itemized and tariff.listed:
            return _itemized_cost(tariff.listed, call.itemized)
        if (
            (for_output is None and made)
            or cached + written > given
            or reasoned > made
            or given + made < total
        ):
            return None  # Some of its tokens have no price, or are of an unknown kind.
        beside: float = cached * for_cached + written * for_written + reasoned * for_reasoning
        plain: float = request + given * for_input + made * (for_output or 0)
        return plain + beside

    def _look_up(
        self, answered: str | None, asked: str, endpoint: str | None, tier: str | None, period: int
    ) -> _Tariff | None:
        names = [name for name in (answered, asked) if name]
        if own := next((self._own[name] for name in names if name in self._own), None):
            return own
        if not (model := next(filter(None, (self._listed(n, endpoint) for n in names)), None)):
            return None
        time = datetime.fromtimestamp(period * _HALF_AN_HOUR, UTC)
        price = model.get_prices(time, {"service_tier": tier} if tier else None)
        key = *vars(price), *map(id, vars(price).values())  # Its parts belong to the model.
        if key not in self._by_price:
            self._by_price[key] = _listed_tariff(price)
        return self._by_price[key]


def _own_tariff(model: object, price: object) -> _Tariff:
    def is_a_price(value: object) -> bool:
        return type(value) in (int, float, Decimal) and 0 <= float(value) < math.inf  # type: ignore[arg-type]

    if not (
        isinstance(model, str)
        and isinstance(price, Mapping)
        and {"input", "output"} <= price.keys() <= set(_KINDS)
        and all(map(is_a_price, price.values()))
    ):
        raise ValueError(
            f"The price of {model!r} is {price!r:.200}. It must have the numbers input and output, "
            "and may have cached and cache_write. Each is what a million tokens cost, as in "
            '{"my-model": {"input": 0.5, "output": 1.5}}.'
        )
    given, made, cached, written = (float(price.get(e, price["input"])) / _MILLION for e in _KINDS)
    return _Tariff([], [_Rates(0, given, made, cached - given, written - given, 0)])


def _listed_model(name: str, endpoint: str | None) -> Any:
    """Finds a model at the provider that has this address, or behind a gateway by its name."""
    from genai_prices.data_snapshot import get_snapshot

    snapshot, provider, name = get_snapshot(), None, name.removeprefix("models/")
    with suppress(LookupError):
        provider = snapshot.find_provider(None, None, endpoint)
    # Under the id of litellm, a name such as openai/gpt-4o gives its own provider.
    provider_id = "aws" if _BEDROCK_NAME.match(name) else "litellm"
    with suppress(LookupError):
        return snapshot.find_provider_model(name, provider, provider_id, None)[1]
    return None


def _itemized_cost(price: Any, account: dict[str, Any]) -> float | None:
    """Has the library read an answer's own usage, as for audio or a longer cache, and price it."""
    from genai_prices import extract_usage

    for key, (provider, flavor) in _READERS.items():
        if key in account or key in account.get("usage", ()):
            with suppress(ValueError):
                answer = account | {"model": None, "modelVersion": None}
                usage = extract_usage(answer, provider_id=provider, api_flavor=flavor).usage
                return float(price.calc_price(usage)["total_price"])
            break
    return None


def _listed_tariff(price: Any) -> _Tariff | None:
    """Returns None if the model has no price for tokens, which the library would count as free."""
    from genai_prices import Usage

    def cost(given: int, made: int = 0, **among: int) -> Any:
        usage = Usage(input_tokens=given, output_tokens=made, **among)
        return price.calc_price(usage)["total_price"]

    if price.input_mtok is None:
        return None
    tiers = (tier for each in vars(price).values() for tier in getattr(each, "tiers", ()))
    thresholds = sorted({tier.start for tier in tiers})
    has_output = price.output_mtok is not None
    rates = [_rates(cost, start + 1, has_output) for start in (0, *thresholds)]
    return _Tariff(thresholds, rates, price)


def _rates(cost: Callable[..., Any], given: int, has_output: bool) -> _Rates:
    """Works out the rates that apply to a request with so many input tokens."""
    base = cost(given)
    return _Rates(
        request=float(cost(0)),
        input=float((base - cost(0)) / given),
        output=float(cost(given, 1) - base) if has_output else None,
        cached=float(cost(given, cache_read_tokens=1) - base),
        cache_write=float(cost(given, cache_write_tokens=1) - base),
        reasoning=float(cost(given, 1, output_reasoning_tokens=1) - cost(given, 1)),
    )
