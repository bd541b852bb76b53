"""`Store.usage` adds up tokens and cost, and never counts what is unknown as nothing."""

from datetime import UTC, datetime, timedelta, timezone

import pytest
from genai_prices import Usage as TheirUsage
from genai_prices import calc_price, extract_usage
from genai_prices.data import providers
from msgspec.structs import astuple

from support import rounds
from support.by_hand import PRICES, record
from turnlog import Usage
from turnlog.format.runs import CallFacts
from turnlog.queries import prices


def totals(store, by, **options):
    found = store.usage(by, prices=PRICES, **options)
    return [(*each.group.values(), each.runs, each.usage.total_tokens, each.cost) for each in found]


def test_totals_go_by_model_day_agent_subject_or_a_label(shop):
    second, first = (run.started.date() for run in shop.runs()[1:3])
    assert totals(shop, ["model", "day"]) == [
        ("homemade", second, 1, 1500, None),
        ("large", first, 1, 1500, 0.02),
        ("small", first, 1, 1500, 0.002),
        ("small", second, 1, 3000, 0.004),
    ]
    assert totals(shop, "agent") == [("assistant", 3, 4500, None), ("billing", 1, 3000, 0.004)]
    assert totals(shop, "subject") == [("ann", 2, 4500, 0.006), ("bob", 2, 3000, None)]
    by_prompt = [("v6", 1, 1500, 0.002), ("v7", 2, 4500, 0.024), (None, 1, 1500, None)]
    assert totals(shop, "label:prompt") == by_prompt
    assert totals(shop, [], failed_tool="refund") == [(1, 1500, 0.02)]
    [whole] = shop.usage(prices=PRICES)
    assert (whole.cost, whole.known_cost, whole.unpriced_calls) == (None, 0.026, 1)


def test_a_day_is_that_of_the_given_zone(store):
    record(store.session("chat").sync)
    started = store.runs()[0].started
    for hours in (-12, 5.75, 14):
        zone = timezone(timedelta(hours=hours))
        assert store.usage("day", zone=zone)[0].group == {"day": started.astimezone(zone).date()}


def test_a_filter_on_the_model_counts_only_its_calls(store):
    with store.session("chat").sync.record() as run:
        for model in ["small"] * 150 + ["large"]:
            with run.call(model=model, input="Hello") as call:
                call.answer(usage=Usage(input_tokens=1000, cached_tokens=500))
    assert totals(store, [], model="large") == [(1, 1000, 0.0055)]
    assert totals(store, []) == [(1, 151_000, 0.1555)]
    assert store.runs(model="large", prices=PRICES)[0].cost == 0.1555


def test_a_call_with_no_usage_and_a_run_with_no_recorded_call_are_unknown(store):
    record(store.session("chat").sync, tokens=None)
    with store.session("chat").sync.record():
        pass
    silent, empty = store.usage("model", prices=PRICES)
    assert (silent.cost, silent.usage.unreported_calls, silent.unpriced_calls) == (None, 1, 1)
    assert (empty.group, empty.runs, empty.cost) == ({"model": None}, 1, None)
    assert [run.cost for run in store.runs(prices=PRICES)] == [None, None]


def cost_of_answer(place, model, response):
    store = place.open()
    with store.session("chat").sync.record() as run, run.call(model=model, input="Hi") as call:
        call.answer({"output": []} | response)
    store.seal()
    return store.runs()[0].cost


@pytest.mark.parametrize(
    "usage",
    [
        {"total_tokens": 5000},
        {"prompt_tokens": 10**400},
        {"prompt_tokens": 5, "completion_tokens": None, "total_tokens": 6},
    ],
)
def test_tokens_of_an_unknown_kind_make_the_cost_unknown(sqlite_place, usage):
    assert cost_of_answer(sqlite_place, "gpt-4o", {"usage": usage}) is None


_AN_HOUR = {
    "cache_creation_input_tokens": 9000,
    "cache_creation": {"ephemeral_1h_input_tokens": 9000},
}
_SPOKEN = {"prompt_tokens": 900, "prompt_tokens_details": {"audio_tokens": 800}}
_HEARD = {
    "promptTokenCount": 900,
    "promptTokensDetails": [{"modality": "AUDIO", "tokenCount": 800}],
}


@pytest.mark.parametrize(
    ("provider", "flavor", "model", "answer"),
    [
        (
            "anthropic",
            "default",
            "claude-sonnet-4-5",
            {"usage": {"input_tokens": 9, "output_tokens": 5} | _AN_HOUR},
        ),
        ("openai", "chat", "gpt-audio", {"usage": {"completion_tokens": 5} | _SPOKEN}),
        (
            "google",
            "default",
            "gemini-2.5-flash",
            {"usageMetadata": {"candidatesTokenCount": 5} | _HEARD},
        ),
    ],
)
def test_units_with_prices_of_their_own_are_priced_so(
    sqlite_place, provider, flavor, model, answer
):
    named = answer | {"model": model, "modelVersion": model}
    theirs = extract_usage(named, provider_id=provider, api_flavor=flavor).calc_price()
    assert cost_of_answer(sqlite_place, model, answer) == float(theirs.total_price)


def test_list_prices_serve_unless_the_user_has_their_own(sqlite_place, monkeypatch):
    record((store := sqlite_place.open()).session("chat").sync, "gpt-4o")
    listed = calc_price(TheirUsage(input_tokens=1000, output_tokens=500), "gpt-4o").total_price
    assert store.runs()[0].cost == float(listed) > 0
    assert store.runs(prices={"gpt-4o": {"input": 0, "output": 0}})[0].cost == 0
    monkeypatch.setattr(prices, "has_list_prices", lambda: False)
    assert store.runs()[0].cost is None


@pytest.mark.parametrize("tier", [None, "priority"])
def test_the_rates_give_what_the_library_gives(tier):
    time = datetime(2026, 9, 1, 5, 10, tzinfo=UTC)
    models = [each for provider in providers for each in provider.models]
    odd = [m for m in models if m.price_variants or "Tiered" in repr(m.prices) or "kc" in repr(m)]
    checked = 0
    for model in rounds([*odd[::9], *models[::150]], models):
        price_list, price = prices.PriceList(None), model.get_prices(time, {"service_tier": tier})
        price_list._listed = lambda *_, model=model: model
        for given in (900, 128_000, 200_001, 600_000):
            used = Usage(
                input_tokens=given,
                output_tokens=70,
                cached_tokens=300,
                cache_write_tokens=200,
                reasoning_tokens=20,
            )
            theirs = TheirUsage(
                input_tokens=given,
                output_tokens=70,
                cache_read_tokens=300,
                cache_write_tokens=200,
                output_reasoning_tokens=20,
            )
            call = CallFacts(1, int(time.timestamp()), "", "m", None, None, tier, astuple(used))
            if None in (price.input_mtok, price.output_mtok):
                assert price_list.cost(call) is None, model.id
            else:
                expected, checked = float(price.calc_price(theirs)["total_price"]), checked + 1
                assert price_list.cost(call) == pytest.approx(expected), model.id
    assert checked > 40


def test_a_price_is_that_of_the_provider_which_answered():
    def cost(model, endpoint=None, answered=None):
        counts = astuple(Usage(input_tokens=10**5))
        return prices.PriceList(None).cost(
            CallFacts(1, 2**31, "", model, endpoint, answered, None, counts)
        )

    gateway, groq = "http://127.0.0.1:4000/v1", "https://api.groq.com/openai/v1"
    assert cost("gpt-4o") == cost("openai/gpt-4o", gateway) == cost("our-alias", None, "gpt-4o") > 0
    assert cost("us.anthropic.claude-sonnet-4-5-20250929-v1:0") > cost("models/gemini-2.5-flash")
    assert (cost("gpt-4o", groq), cost("our-alias", gateway)) == (None, None)


@pytest.mark.parametrize(
    "price",
    [3, {"input": 1}, {"input": 1, "output": -1}, {"input": "1", "output": 2}],
    ids=str,
)
def test_a_price_that_is_not_clear_is_refused(sqlite_place, price):
    with pytest.raises(ValueError, match="The price of 'mine' is"):
        sqlite_place.open().usage(prices={"mine": price})


def test_an_unknown_group_is_refused(sqlite_place):
    with pytest.raises(ValueError, match="label:NAME"):
        sqlite_place.open().usage(by=["prompt"])
