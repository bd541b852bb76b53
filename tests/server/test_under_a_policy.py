"""A running server obeys the store's policy from its next write."""

from support import said

CARD = "4111111111111111"


def test_it_masks_and_asks_for_a_subject(store, server):
    body = {"items": said(CARD)}
    assert server.call("/v1/add", body, session_id="before")[0] == 200
    store.set_policy(masks=["cards"], require_subject=True)
    status, reply = server.call("/v1/add", body, session_id="after")
    assert (status, "requires a subject" in reply["message"]) == (403, True)
    assert server.call("/v1/add", body, session_id="after", subject="ann")[0] == 200
    assert store.session("after").sync.get_items() == said("[card]")
