"""The routes that the viewer's pages use. They are not part of the API, and may change.

They name a session by its uid, as an id can come to mean another session.
"""

import io
from collections.abc import Iterator
from typing import Annotated, Any

from fastapi import APIRouter, Depends, Query, Request, Response
from fastapi.responses import StreamingResponse
from pydantic import BaseModel

from turnlog import FormatError, Problem, arguments
from turnlog.api import serving
from turnlog.format import paging
from turnlog.format.checkpoints import Checkpoint
from turnlog.format.lines import AUDIT_COLUMNS, audit_csv_line, csv_header, csv_line
from turnlog.queries.viewer import conversation, timeline
from turnlog.queries.viewer.answers import PAGE_ROWS, Viewer
from turnlog.queries.viewer.catalogue import Shown
from turnlog.server.api import At, Natural, TheStore, TheToken, moment, zoned_time
from turnlog.server.guard import Permission, needs
from turnlog.server.replies import Teller, reply, streamed

router = APIRouter(prefix="/viewer", include_in_schema=False)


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


async def _viewer(store: TheStore, token: TheToken) -> Viewer:
    return serving.viewer_for(store, token.name)


TheViewer = Annotated[Viewer, Depends(_viewer)]
TheActivity = Annotated[Activity, Depends()]
Name = Annotated[str, Query(min_length=1, max_length=1024)]


@router.get("/me")
@needs(Permission.READ)
def me(request: Request, store: TheStore, viewer: TheViewer, token: TheToken) -> Response:
    """Says who the token is. The sign-in page asks this to try one."""
    return reply(
        {
            "name": token.name,
            "may_write": token.may_write,
            "tenant": request.app.state.tenant or token.tenant,
            "unrecorded": viewer.is_unrecorded,
            "has_checkpoint": viewer.checkpoint is not None,
            "verifier_key": store.verifier_key,
        }
    )


@router.get("/list")
@needs(Permission.READ)
def listed(viewer: TheViewer, subject: Name | None = None, after: str | None = None) -> Response:
    return reply(viewer.listed(subject, after))


@router.get("/unlisted")
@needs(Permission.READ)
def unlisted(viewer: TheViewer, first: Natural = 0) -> Response:
    return reply(viewer.unlisted(first))


@router.get("/damaged")
@needs(Permission.READ)
def damaged(viewer: TheViewer, uids: str) -> Response:
    return reply(viewer.damaged(_some(uids)))


@router.get("/briefs")
@needs(Permission.READ)
def briefs(viewer: TheViewer, uids: str) -> Response:
    return reply(viewer.briefs(_some(uids)))


@router.get("/search")
@needs(Permission.READ)
def search(viewer: TheViewer, text: Name, after: str | None = None) -> Response:
    return streamed(lambda tell: {"after": viewer.search(text, after, tell)})


@router.get("/fates")
@needs(Permission.AUDIT)
def person(viewer: TheViewer, subject: Name) -> Response:
    return streamed(lambda tell: viewer.fates(subject, tell.progress))


@router.get("/conversation")
@needs(Permission.READ)
def page(
    viewer: TheViewer,
    uid: str,
    at: At = None,
    first: Natural | None = None,
    item: Natural | None = None,
    mode: conversation.Mode = "marked",
) -> Response:
    return reply(viewer.conversation(arguments.uid(uid), moment(at), first, item, mode))


@router.get("/events")
@needs(Permission.READ)
def events(
    viewer: TheViewer,
    uid: str,
    kind: str | None = None,
    actor: str | None = None,
    after: Natural | None = None,
    before: Natural | None = None,
    around: Natural = 0,
) -> Response:
    wanted = timeline.Filter(kind, actor)
    return reply(viewer.events(arguments.uid(uid), wanted, after, before, around))


@router.get("/message")
@needs(Permission.READ)
def message(viewer: TheViewer, uid: str, id: Natural) -> Response:
    return reply(viewer.message(arguments.uid(uid), id))


@router.get("/call")
@needs(Permission.READ)
def call(viewer: TheViewer, uid: str, version: Natural) -> Response:
    return reply(viewer.call(arguments.uid(uid), version))


@router.get("/activity")
@needs(Permission.AUDIT)
def activity(store: TheStore, asked: TheActivity, after: str | None = None) -> Response:
    question = asked.question()

    def read(tell: Teller) -> Shown:
        problems: list[Problem] = []
        found = store.audit(
            **question,
            after=after,
            limit=PAGE_ROWS + 1,
            progress=tell.progress,
            on_problem=problems.append,
        )
        return {
            "rows": list(map(timeline.shown_event, found[:PAGE_ROWS])),
            "after": found[PAGE_ROWS - 1].cursor if len(found) > PAGE_ROWS else None,
            "problems": problems,
        }

    return streamed(read)


@router.get("/activity.csv")
@needs(Permission.AUDIT)
def activity_as_csv(store: TheStore, asked: TheActivity) -> Response:
    problems, question = set[Problem](), asked.question()

    def page(after: str | None) -> list[Any]:
        return store.audit(**question, after=after, limit=paging.ROWS, on_problem=problems.add)

    def lines(found: list[Any]) -> Iterator[bytes]:
        yield csv_header(AUDIT_COLUMNS)
        while found:
            yield b"".join(map(audit_csv_line, found))
            found = page(found[-1].cursor)
        for problem in problems:
            yield csv_line([f"Events may be missing, because of damage in {problem}"])

    return StreamingResponse(lines(page(None)), media_type="text/csv")


@router.post("/verify")
@needs(Permission.AUDIT)
def verify(
    store: TheStore, viewer: TheViewer, trusted: Trusted, uid: str | None = None
) -> Response:
    try:
        given = trusted.checkpoint
        kept = Checkpoint.parse(given) if given else viewer.checkpoint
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
                else viewer.verify_one(arguments.uid(uid), tell.progress)
            )
        except FormatError as error:  # of what was pasted, so trying again would not help
            raise ValueError(str(error)) from None
        return viewer.shown_report(report) | {"checkpoint_size": kept and kept.size}

    return streamed(check)


@router.post("/evidence")
@needs(Permission.EXPORT)
def evidence(store: TheStore, token: TheToken, uid: str, html: bool = False) -> Response:
    store.export_evidence(uid=uid, file=(file := io.BytesIO()), html=html, actor=token.name)
    return Response(file.getbuffer(), media_type="application/octet-stream")


@router.post("/access-export")
@needs(Permission.EXPORT)
def access_export(store: TheStore, token: TheToken, subject: Name) -> Response:
    damaged: list[Any] = []
    store.export_subject(subject, file := io.BytesIO(), actor=token.name, on_problem=damaged.append)
    headers = {"Turnlog-Damaged": str(len(damaged))}
    return Response(file.getbuffer(), headers=headers, media_type="application/octet-stream")


def _some(uids: str) -> list[bytes]:
    return list(map(arguments.uid, uids.split(",")[:PAGE_ROWS]))


def _given(model: BaseModel) -> dict[str, Any]:
    return {key: value for key, value in model if value is not None}
