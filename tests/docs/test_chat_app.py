import json
import runpy

import httpx2
import pytest
from agents import OpenAIChatCompletionsModel
from openai import AsyncOpenAI

from support import ROOT, mock_openai
from support.mock_openai import ToolCall
from support.runs import script, support

EXAMPLE = runpy.run_path(str(ROOT / "docs/examples/chat_app.py"))


class Browser:
    def __init__(self, http, api, refunds):
        self.http, self.api, self.refunds = http, api, refunds

    async def post(self, action, status=200, **body):
        response = await self.http.post(f"/chats/c1/{action}", json=body)
        assert response.status_code == status, response.text
        return [json.loads(line) for line in response.text.splitlines()]

    async def look(self):
        self.page = (await self.http.get("/chats/c1")).json()
        contents = (entry["item"].get("content", "tool") for entry in self.page["entries"])
        return [each if isinstance(each, str) else each[0]["text"] for each in contents]

    def entry(self, position):
        return {"question": self.page["entries"][position]["id"], "version": self.page["version"]}


@pytest.fixture
async def browser(store):
    with mock_openai.serve() as api:
        async with AsyncOpenAI(base_url=api.url, api_key="dummy", max_retries=0) as client:
            agent = support(OpenAIChatCompletionsModel("gpt-4.1", client), refunds := [])
            transport = httpx2.ASGITransport(EXAMPLE["make_app"](store, agent))
            options = {"base_url": "http://app.test", "headers": {"X-User": "customer-7"}}
            async with httpx2.AsyncClient(transport=transport, **options) as http:
                yield Browser(http, api, refunds)


async def test_regenerating_editing_and_switching(browser):
    script(browser.api, "Leeds.", 500, "Yes.", "Of course.", "Tomorrow.")
    assert await browser.post("send", text="Where is it?") == [{"text": "Leeds."}]
    assert await browser.post("send", text="Can I collect?") == [{"error": "InternalServerError"}]
    for _ in range(2):
        await browser.look()
        await browser.post("regenerate", **browser.entry(2))
    await browser.post("regenerate", 409, **browser.entry(2))  # a second click
    assert await browser.look() == ["Where is it?", "Leeds.", "Can I collect?", "Of course."]
    first, second = browser.page["arrows"]
    assert [second[key] for key in ("position", "number", "count", "current")] == [3, 2, 2, True]

    await browser.post("switch", to=first["version"], version=browser.page["version"])
    assert (await browser.look())[3] == "Yes."
    await browser.post("edit", text="When?", **browser.entry(2))
    assert await browser.look() == ["Where is it?", "Leeds.", "When?", "Tomorrow."]
    await browser.post("edit", 422, text="?", question=99, version=browser.page["version"])


async def test_an_approval_is_acted_on_once(browser):
    script(browser.api, ToolCall("refund", {"order": "A1"}), "Done.")
    await browser.post("send", text="Refund A1")
    await browser.look()
    decision = {"call_id": browser.page["asks"][0]["call_id"], "approve": True}
    assert await browser.post("decide", **decision) == [{"text": "Done."}]
    await browser.post("decide", 409, **decision)
    assert browser.refunds == ["A1"]


async def test_only_the_owner_lists_reads_and_deletes_a_chat(browser):
    http, stranger = browser.http, {"headers": {"X-User": "customer-8"}}
    await browser.post("send", text="Where is my Parcel?")
    [chat] = (await http.get("/chats", params={"match": "parcel"})).json()
    assert (chat["id"], chat["title"]) == ("c1", "Where is my Parcel?")
    assert (await http.get("/chats", **stranger)).json() == []
    for method in (http.get, http.delete):
        assert (await method("/chats/c1", **stranger)).status_code == 404
    assert (await http.delete("/chats/c1")).status_code == 204
    assert ((await http.get("/chats")).json(), (await http.get("/chats/c1")).status_code) == (
        [],
        410,
    )
