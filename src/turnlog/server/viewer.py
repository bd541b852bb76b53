"""What the viewer's pages ask for. These routes are not part of the API, and may change.

They name a session by its uid, as an id can come to mean another session.
"""

import io
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from typing import Annotated, Any

from fastapi import APIRouter, Depends, Query, Request, Response
from fastapi.responses import StreamingResponse
from pydantic import BaseModel

from turnlog import FormatError, Problem, TamperError, arguments
from turnlog.api.serving import backend_of
from turnlog.format import items
from turnlog.format.checkpoints import Checkpoint
from turnlog.format.kinds import TITLES
from turnlog.format.lines import AUDIT_COLUMNS, audit_csv_line, csv_header, csv_line
from turnlog.log.access import Reader, record_read_now
from turnlog.log.log import Log
from turnlog.queries.viewer import checking, conversation, timeline
from turnlog.queries.viewer.catalogue import Catalogue, Shown, consult
from turnlog.queries.viewer.finding import Search
from turnlog.queries.viewer.messages import messages, readable, spoken
from turnlog.queries.viewer.people import fates
from turnlog.queries.viewer.seen import seen
from turnlog.server.api import At, Natural, TheStore, TheToken, moment, zoned_time
from turnlog.server.replies import reply
from turnlog.server.streams import Teller, streamed

_ROWS = 50

router = APIRouter(prefix="/viewer", include_in_schema=False)


class OneSession:
    """Reads a session for a token."""

    def __init__(self, store: TheStore, token: TheToken, uid: str) -> None:
        self.backend, self.uid = backend_of(store), arguments.uid(uid)
        self._reader = Reader(token.name, None)

    def show(self, job: Callable[[Log], Shown]) -> Response:
        """`job` is given the log. Its result goes out only once the read is on record."""

        def read(catalogue: Catalogue) -> Shown:
            log, brief = catalogue.open(self.uid)
            return {"about": brief | catalogue.kin(log), **job(log)}

        shown = consult(self.backend, read)
        record_read_now(self.backend, self._reader, self.uid)
        return reply(shown)


class Activity(BaseModel):
    actor: str | None = None
    subject: str | None = None
    uid: str | None = None
    kind: str | None = None
    since: str | None = None
    until: str | None = None

    def question(self) -> dict[str, Any]:
        given = _given(self)
        bounds = given.keys() & {"since", "until"}
        return given | {key: zoned_time(given[key], f"{key} must be") for key in bounds}


class Trusted(BaseModel):
    checkpoint: str | None = None
    witnesses: list[str] | None = None
    quorum: int | None = None
    tsa_certificate: str | None = None


TheSession = Annotated[OneSession, Depends()]
TheActivity = Annotated[Activity, Depends()]
Name = Annotated[str, Query(min_length=1, max_length=1024)]


@router.get("/me")
def me(request: Request, store: TheStore, token: TheToken) -> Response:
    backend = backend_of(store)
    return reply(
        {
            "name": token.name,
            "may_write": token.may_write,
            "tenant": request.app.state.tenant or token.tenant,
            "unrecorded": backend.database.read_only or backend.access.is_unrecorded,
            "has_checkpoint": backend.checkpoints.supplied is not None,
            "verifier_key": store.verifier_key,
            "kinds": TITLES,
        }
    )


@router.get("/list")
def listed(store: TheStore, subject: Name | None = None, after: str | None = None) -> Response:
    def read(catalogue: Catalogue) -> Shown:
        holds = catalogue.holds_on_person(subject)
        return catalogue.page(subject, after, _ROWS) | {"holds": holds}

    return reply(consult(backend_of(store), read))


@router.get("/unlisted")
def unlisted(store: TheStore, first: Natural = 0) -> Response:
    def read(catalogue: Catalogue) -> Shown:
        uids = catalogue.unlisted()
        rows = catalogue.briefs(uids[first : first + _ROWS])
        for row in rows:
            if "quarantine" not in row:
                row["damage"] = row["damage"] or "it is missing from the list"
        more = first + _ROWS < len(uids)
        return {"rows": rows, "total": len(uids), "after": first + _ROWS if more else None}

    return reply(consult(backend_of(store), read))


@router.get("/damaged")
def damaged(store: TheStore, uids: str) -> Response:
    return reply(consult(backend_of(store), partial(checking.damaged_among, _some(uids))))


@router.get("/briefs")
def briefs(store: TheStore, uids: str) -> Response:
    """An open page asks again and again. It gets no more than a list shows, so it is no read."""
    return reply(consult(backend_of(store), partial(Catalogue.briefs, uids=_some(uids))))


@router.get("/search")
def search(store: TheStore, token: TheToken, text: Name, after: str | None = None) -> Response:
    backend, reader = backend_of(store), Reader(token.name, None)
    return streamed(lambda tell: {"after": Search(backend, reader, text, tell).run(after)})


@router.get("/fates")
def person(store: TheStore, subject: Name) -> Response:
    return streamed(lambda tell: fates(backend_of(store), subject, tell.progress))


@router.get("/conversation")
def page(
    session: TheSession,
    at: At = None,
    first: Natural | None = None,
    item: Natural | None = None,
    mode: conversation.Mode = "marked",
) -> Response:
    return session.show(lambda log: conversation.page(log, moment(at), first, item, mode))


@router.get("/events")
def events(
    session: TheSession,
    kind: str | None = None,
    actor: str | None = None,
    after: Natural | None = None,
    before: Natural | None = None,
    around: Natural = 0,
) -> Response:
    wanted = timeline.Filter(kind, actor)
    return session.show(lambda log: timeline.page(log, wanted, after, before, around))


@router.get("/message")
def message(session: TheSession, id: Natural) -> Response:
    """With nothing cut, and also as it is stored."""

    def read(log: Log) -> Shown:
        if log.head.erased or id >= log.head.next_id or _is_replacement(log, id):
            raise ValueError("This message is no longer there.")
        [item], [shown] = readable(log, [id]), messages(log, [id])
        stored = item and items.encode(item, "The item").decode()
        return {"message": shown | {"parts": next(spoken([item]))["parts"], "stored": stored}}

    return session.show(read)


@router.get("/call")
def call(session: TheSession, version: Natural) -> Response:
    return session.show(lambda log: {"call": seen(log, version)})


@router.get("/activity")
def activity(store: TheStore, asked: TheActivity, after: str | None = None) -> Response:
    question = asked.question()

    def read(tell: Teller) -> Shown:
        problems: list[Problem] = []
        found = store.audit(
            **question,
            after=after,
            limit=_ROWS + 1,
            progress=tell.progress,
            on_problem=problems.append,
        )
        return {
            "rows": list(map(timeline.shown_event, found[:_ROWS])),
            "after": found[_ROWS - 1].cursor if len(found) > _ROWS else None,
            "problems": problems,
        }

    return streamed(read)


@router.get("/activity.csv")
def activity_as_csv(store: TheStore, asked: TheActivity) -> Response:
    problems, question = set[Problem](), asked.question()

    def page(after: str | None) -> list[Any]:
        return store.audit(**question, after=after, limit=1000, on_problem=problems.add)

    def lines(found: list[Any]) -> Iterator[bytes]:
        yield csv_header(AUDIT_COLUMNS)
        while found:
            yield b"".join(map(audit_csv_line, found))
            found = page(found[-1].cursor)
        for problem in problems:
            yield csv_line([f"Events may be missing, because of damage in {problem}"])

    return StreamingResponse(lines(page(None)), media_type="text/csv")


@router.post("/verify")
def verify(store: TheStore, trusted: Trusted, uid: str | None = None) -> Response:
    backend = backend_of(store)

    try:
        given = trusted.checkpoint
        kept = Checkpoint.parse(given) if given else backend.checkpoints.supplied
    except FormatError:
        raise ValueError(
            "That is not a checkpoint. Give its whole text, from the line that begins with "
            "turnlog/ to the end of its signature."
        ) from None

    def check(tell: Teller) -> Shown:
        try:
            report = (
                store.verify(**_given(trusted), progress=tell.progress)
                if uid is None
                else checking.verify_one(backend, arguments.uid(uid), tell.progress)
            )
        except FormatError as error:  # of what was pasted, so trying again would not help
            raise ValueError(str(error)) from None
        return checking.shown_report(backend, report) | {"checkpoint_size": kept and kept.size}

    return streamed(check)


@router.post("/evidence")
def evidence(store: TheStore, token: TheToken, uid: str, html: bool = False) -> Response:
    store.export_evidence(uid=uid, file=(file := io.BytesIO()), html=html, actor=token.name)
    return Response(file.getbuffer(), media_type="application/octet-stream")


@router.post("/access-export")
def access_export(store: TheStore, token: TheToken, subject: Name) -> Response:
    damaged: list[Any] = []
    store.export_subject(subject, file := io.BytesIO(), actor=token.name, on_problem=damaged.append)
    headers = {"Turnlog-Damaged": str(len(damaged))}
    return Response(file.getbuffer(), headers=headers, media_type="application/octet-stream")


def _is_replacement(log: Log, item_id: int) -> bool:
    with suppress(TamperError):  # The message itself may still be sound.
        return item_id in log.replacement_ids()
    return False


def _some(uids: str) -> list[bytes]:
    return list(map(arguments.uid, uids.split(",")[:_ROWS]))


def _given(model: BaseModel) -> dict[str, Any]:
    return {key: value for key, value in model if value is not None}
