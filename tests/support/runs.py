"""An agent whose real model classes talk to the mock, and ways to run it."""

import json

from agents import Agent, function_tool

from turnlog import Runner

CARD = "4111111111111111"


def script(api, *answers):
    """After these, the model gives numbered answers."""
    left = iter(answers)
    api.respond = lambda body: next(left, f"answer {len(api.model_requests)}")


def support(model, refunds=None, **options):
    """Each refund is appended to `refunds`."""

    @function_tool
    def track(order: str) -> str:
        """Finds a parcel."""
        return f"{order} is in Leeds. " + "It was scanned at a depot. " * 40

    @function_tool(needs_approval=True)
    def refund(order: str) -> str:
        refunds.append(order)
        return "refunded"

    options = {"instructions": "Help the customer.", "tools": [track, refund], **options}
    return Agent(name=options.pop("name", "Support"), model=model, **options)


async def run(agent, input, *, streamed=False, runner=Runner, **options):
    if not streamed:
        return await runner.run(agent, input, **options)
    return await finish(runner.run_streamed(agent, input, **options))


async def finish(stream):
    async for _ in stream.stream_events():
        pass
    return stream


def steps(run):
    return [(step.kind, step.name) for step in run.steps if step.kind != "model_call"]


def all_stored(session):
    """Every item and every event's details as they are stored, hidden keys too."""

    def read(log):
        ids = sorted(set(range(log.head.next_id)) - log.replacement_ids())
        details = log.details(list(log.events(1, log.head.version)))
        return b"".join(log.contents(ids)).decode() + json.dumps(details, ensure_ascii=False)

    return session._core.read(read)
