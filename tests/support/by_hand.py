"""Records runs with no framework and no model."""

from contextlib import suppress

from support import said
from turnlog import Usage

PRICES = {"small": {"input": 1, "output": 2}, "large": {"input": 10, "output": 20, "cached": 1}}


def record(
    session, model="small", tokens=(1000, 500), *, tool=None, fails=False, text="Hello", **options
):
    """Records a question and its answer, and returns the answer's id. `tokens` may be None."""
    usage = tokens and Usage(input_tokens=tokens[0], output_tokens=tokens[1])
    answer = said(f"Answer to {text}", role="assistant")
    with session.record(**options) as run:
        session.add_items(said(text))
        with run.call(model=model, messages=said(text)) as call:
            call.answer(output=answer, usage=usage)
        if tool:
            with suppress(OSError), run.tool(tool, {"order": "A1"}):
                if fails:
                    raise OSError("The bank is away.")
        session.add_items(answer)
    return session.entries(1)[0].id


def as_in_the_logs(store):
    """Returns what each session itself says of its runs, newest first."""
    runs = [
        (run.started, info.uid, run.id, info.session_id, run)
        for info in store.sessions()
        for run in store.session(info.session_id).sync.runs()
    ]
    return [in_brief(name, run) for *_, name, run in sorted(runs, reverse=True)]


def as_found(store, **options):
    return [in_brief(run.session_id, run) for run in store.runs(**options)]


def in_brief(session_id, run):
    return session_id, run.id, run.agent, run.labels, run.started, run.ended, run.outcome, run.usage
