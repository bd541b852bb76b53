"""A store with every kind of state, and all that can be read from one."""

import asyncio
from datetime import timedelta

from msgspec import to_builtins

from support import said
from support.agents import call, support_agent
from turnlog import Runner


def fill(place, store):
    """Returns the uid of the session that it quarantines."""
    chat = store.session("chat", subject="customer-7", actor="bot").sync
    for number in range(8):
        chat.add_items(said(f"card 41{number}", "draft"), operation_id=str(number), reason="41")
        chat.pop_item(actor="ann")
    chat.compact(said("summary"), stop=2)
    chat.describe(metadata={"title": "Parcel"})
    chat.fork("fork", at=3)
    chat.annotate(0, "thumbs", "down", "Not card 41", actor="ann")
    store.session("chat", actor="ann", purpose="ticket 41").sync.get_items()
    store.redact("41", reason="pci")
    agent = support_agent(call("refund", order="A1"))
    asyncio.run(Runner.run(agent, "Refund", session=store.session("run")))
    store.hold("chat", "case 1", forks=True)
    store.hold_subject("customer-9", "case 2")
    for name in ("erased", "reopened", "damaged"):
        store.session(name, subject="customer-8", actor="ann").sync.add_items(said("a", "b"))
    store.session("erased", purpose="gone with it").sync.get_items()
    store.erase("erased", keep_actors=["ann"], actor="dpo", reason="asked")
    store.erase("reopened")
    store.reopen("reopened")
    store.session("reopened").sync.add_items(said("again"))
    uid = store.session("damaged").sync.info().uid
    place.tamper("DELETE FROM turnlog_contents WHERE uid = :uid AND id = 0", uid=bytes.fromhex(uid))
    store.quarantine(uid)
    store.set_retention(timedelta(days=1), allow=["redact"])
    store.seal()
    chat.add_items(said("unsealed"))
    return uid


def readings(store, *, hashes=True):
    """What a copy's own acts add to the admin log is left out."""
    acts = [
        e for e in store.admin_events() if e.kind not in ("move", "arrive", "succeed", "export")
    ]
    found = {
        "sessions": store.sessions(),
        "of a subject": store.sessions(subject="customer-7"),
        "holds": list(store.holds()),
        "erasures": store.erasures("customer-8").erased,
        "retention": [store.retention().days, store.retention_allows()],
        "acts": acts,
        "runs": [store.runs(), store.usage("agent"), store.pending()],
        "annotations": store.annotations(),
        "by ann": store.audit(actor="ann"),
        "matches": list(store.search("redacted", everywhere=True)),
    }
    for record in found["erasures"]:
        found[record.uid] = store.events(record.uid)
    for info in found["sessions"]:
        session = store.session(info.session_id).sync
        versions = [session.entries(at=at) for at in range(info.version + 1)]
        calls = [(each.input, each.output, each.tools) for each in session.model_calls()]
        records = session.runs(), calls, session.pending()
        found[info.uid] = session.events(), versions, session.transcript(), records
    return _without(to_builtins(found), None if hashes else "hash")


def _without(value, key):
    if isinstance(value, dict):
        return {name: _without(each, key) for name, each in value.items() if name != key}
    return [_without(each, key) for each in value] if isinstance(value, list | tuple) else value
