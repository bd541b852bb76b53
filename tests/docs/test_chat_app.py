import json
import runpy
from datetime import timedelta

import httpx2
import pytest
from agents import OpenAIChatCompletionsModel
from openai import AsyncOpenAI

from support import ROOT, mock_openai, said
from support.mock_openai import ToolCall
from support.runs import script, support

EXAMPLE = runpy.run_path(str(ROOT / "docs/examples/chat_app.py"))


class Browser:
    def __init__(self, http, api, refunds):
        self.http, self.api, self.refunds = http, api, refunds

    async def post(self, action, status=200, user="customer-7", **body):
        response = await self.http.post(f"/chats/c1/{action}", json=body, headers={"X-User": user})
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
            transport = httpx2.ASGITransport(
                EXAMPLE["make_app"](store, agent, ["manager", "customer-7"])
            )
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


async def test_only_staff_approve_never_their_own_call_and_only_once(browser, store):
    script(browser.api, ToolCall("refund", {"order": "A1"}), "Done.")
    await browser.post("send", text="Refund A1")
    [ask] = (await browser.http.get("/chats/c1/asks", headers={"X-User": "manager"})).json()
    decision = {"call_id": ask["call_id"], "approve": True}
    for user in ("customer-7", "customer-8"):  # The first is on the staff too.
        await browser.post("decide", 403, user, **decision)
        assert (await browser.http.get("/chats/c1/asks", headers={"X-User": user})).is_client_error
    assert browser.refunds == []
    assert await browser.post("decide", user="manager", **decision) == [{"text": "Done."}]
    await browser.post("decide", 409, "manager", **decision)
    assert browser.refunds == ["A1"]
    steps = [step for run in store.session("c1").sync.runs() for step in run.steps]
    assert [step.actor for step in steps if step.kind == "approval_given"] == ["manager"]


@pytest.mark.parametrize("gap", ["", " ", "-", " - ", ".", "\u00a0", "\n"])
def test_a_title_has_no_part_of_a_card_wherever_it_is_cut(gap):
    for lead in range(45):
        title = EXAMPLE["title_of"](f"{'x' * lead} {gap.join(['5555'] * 3 + ['4444'])} please")
        assert not {*title} & {*"45"}
    assert EXAMPLE["title_of"]("Order 1042 is late") == "Order 1042 is late"


@pytest.mark.parametrize(
    "protect",
    [
        lambda store: store.hold("c1", "case 4"),
        lambda store: store.hold_subject("customer-7", "case 4"),
        lambda store: store.set_retention(timedelta(days=184)),
    ],
    ids=["chat", "person", "retention"],
)
async def test_a_chat_that_has_to_be_kept_looks_like_any_other(browser, store, protect):
    async def answers(chat):
        """All that a customer sees who deletes a chat, and then tries it again."""
        path, text = f"/chats/{chat}", {"text": "Hello?"}
        calls = [("DELETE", path, None), ("GET", path, None), ("POST", f"{path}/send", text)] * 2
        replies = [await http.request(method, to, json=body) for method, to, body in calls]
        return [(reply.status_code, reply.text) for reply in replies]

    async def pages():
        return [(await http.get(path)).json() for path in ("/chats", "/chats/c1")]

    http = browser.http
    await http.post("/chats/free/send", json={"text": "Hello"})
    usual = await answers("free")
    await browser.post("send", text="Hello")
    await browser.look()
    await browser.post("regenerate", **browser.entry(0))
    before = await pages()
    protect(store)
    assert await pages() == before
    await browser.post("regenerate", **browser.entry(0) | {"version": before[1]["version"]})
    assert await answers("c1") == usual
    assert (await http.get("/chats")).json() == []
    assert store.session("c1").sync.count() == 2


async def test_the_sidebar_goes_on_past_hidden_and_damaged_chats(browser, place, store):
    for number in range(70):
        chat = store.session(number, subject="customer-7").sync
        chat.add_items(said("Hello"))
        if number >= 35:
            chat.describe(update={"deleted": True})
    uid = bytes.fromhex(store.session(34).sync.info().uid)
    place.tamper("UPDATE turnlog_heads SET state = uid WHERE uid = :uid", uid=uid)
    first = (await browser.http.get("/chats")).json()
    rest = (await browser.http.get("/chats", params={"after": first[-1]["cursor"]})).json()
    assert (len(first), [int(chat["id"]) for chat in first + rest]) == (30, [*range(33, -1, -1)])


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
