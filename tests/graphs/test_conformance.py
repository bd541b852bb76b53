from langgraph.checkpoint.conformance import checkpointer_test, validate
from langgraph.checkpoint.conformance.capabilities import Capability

from turnlog.langgraph import TurnlogSaver


async def test_every_capability_passes_langgraphs_own_tests(kind, new_place):
    store = new_place(kind).open()

    @checkpointer_test(name="TurnlogSaver")
    async def make():
        yield TurnlogSaver(store)

    results = (await validate(make)).results
    outcomes = {name: (each.passed, each.failures) for name, each in results.items()}
    assert outcomes == {each.value: (True, []) for each in Capability}
    assert store.verify().problems == []
