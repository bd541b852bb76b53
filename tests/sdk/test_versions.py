"""What the installed SDK gives. `make test-sdk` runs this on old versions as well."""

import sys

import agents
import pytest
from agents import OpenAIResponsesCompactionSession
from openai import AsyncOpenAI

from support import python, said
from support.agents import FourMethods
from support.sdk_features import BY_INPUT, USES, is_installed, outcome
from turnlog import UnsupportedSdkError
from turnlog.adapters.openai import private
from turnlog.adapters.openai.features import NEWEST_TESTED


@pytest.mark.parametrize("use", USES)
async def test_a_feature_works_from_its_oldest_version_and_is_refused_before(use, api):
    feature = USES[use] and getattr(private, USES[use])
    # Some versions before the Runner's oldest have all its names. They must then record in full.
    is_accepted = feature is private.RUNNER and not feature.missing
    if feature is None or is_installed(feature.since) or is_accepted:
        assert await outcome(use, api) == "works"
    else:
        versions = (
            f"{feature.since} to {NEWEST_TESTED}. The installed version, {agents.__version__}"
        )
        assert versions in await outcome(use, api)


@pytest.mark.parametrize("tasks", [False, True])
async def test_an_unsupported_wrapper_behind_a_proxy_clears_nothing(
    session, api, monkeypatch, tasks
):
    monkeypatch.setattr(private.SDKS_WRAPPER, "missing", ["_a_name"])
    await session.add_items(said("a"))
    async with AsyncOpenAI() as client:
        proxy = FourMethods(session, tasks=tasks)
        wrapped = OpenAIResponsesCompactionSession("chat", proxy, client=client)
        with pytest.raises(UnsupportedSdkError, match="_a_name"):
            await wrapped.run_compaction(BY_INPUT)
    assert await session.get_items() == said("a")


async def test_a_compactor_is_refused_if_the_sdk_is_imported_after_the_session_is_made(
    store, monkeypatch
):
    with monkeypatch.context() as before:
        before.delitem(sys.modules, "agents")
        session = store.session("chat", compactor=list)
    monkeypatch.setattr(private.COMPACTOR, "missing", ["_a_name"])
    for call in (session.get_items, session.run_compaction):
        with pytest.raises(UnsupportedSdkError, match="_a_name"):
            await call()


WITHOUT_THE_SDK = """
import sys, turnlog

with turnlog.Store(":memory:", key=turnlog.generate_key()) as store:
    session = store.session("chat", compactor=lambda items: items[:1]).sync
    session.add_items([{"role": "assistant", "content": "a"}] * 2)
    session.run_compaction({"force": True})
    print(len(session.get_items()), session.pop_item()["content"], session.clear_session())
print("agents" in sys.modules)
"""


def test_the_check_does_not_import_the_sdk():
    assert python(WITHOUT_THE_SDK).split() == ["1", "a", "None", "False"]
