"""What the installed SDK gives. CI runs this on the oldest supported version as well."""

import sys

import agents
import pytest
from agents import OpenAIResponsesCompactionSession
from openai import AsyncOpenAI

from support import python, said
from support.agents import FourMethods
from support.sdk_features import BY_INPUT, IS_OLD, USES, outcome
from turnlog import UnsupportedSdkError
from turnlog.adapters.openai import private
from turnlog.adapters.openai.features import REQUIRED, Feature


@pytest.mark.parametrize("use", [use for use in USES if USES[use] is None])
async def test_a_plain_session_works_with_any_version(use, api):
    assert await outcome(use, api) == "works"


@pytest.mark.parametrize("use", [use for use in USES if USES[use]])
async def test_a_feature_works_with_the_required_version_and_is_refused_by_an_older(use, api):
    title = getattr(private, USES[use]).title
    refusal = (
        f"{title} needs openai-agents {REQUIRED}. The installed version, {agents.__version__}, "
    )
    assert (await outcome(use, api)).startswith(refusal if IS_OLD else "works")


@pytest.mark.parametrize("version", ["0.29.9", "0.4.0", "unknown"])
def test_an_older_version_is_refused_even_if_it_has_every_name(version, monkeypatch):
    monkeypatch.setattr(agents, "__version__", version)
    with pytest.raises(UnsupportedSdkError, match=f"version, {version}, .* Install {REQUIRED}"):
        Feature("A feature").require()


@pytest.mark.parametrize("version", ["0.30.0", "0.31.0rc1", "0.100.2", "1.0"])
def test_a_later_version_is_accepted_if_it_has_every_name(version, monkeypatch):
    monkeypatch.setattr(agents, "__version__", version)
    assert Feature("A feature").missing == []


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
