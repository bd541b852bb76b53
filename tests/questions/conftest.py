import pytest

from support.by_hand import record
from support.clocks import Clocks


@pytest.fixture
def clocks(monkeypatch):
    return Clocks(monkeypatch)


@pytest.fixture(params=["indexed", "unsealed"])
def shop(request, store, clocks):
    """Four runs on two days, whose costs under PRICES are 0.002, 0.02, 0.004 and unknown."""
    ann, bob = (store.session(f"{name}'s", subject=name).sync for name in ("ann", "bob"))
    record(ann, labels={"prompt": "v6"}, tool="refund")
    record(bob, "large", labels={"prompt": "v7", "try": 2}, tool="refund", fails=True)
    clocks.wait(days=1)
    record(ann, tokens=(2000, 1000), agent="billing", labels={"prompt": "v7"})
    record(bob, "homemade")
    if request.param == "indexed":
        store.seal()
    return store
