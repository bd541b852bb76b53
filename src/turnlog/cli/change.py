"""Commands that change conversations, or destroy them."""

import time
from datetime import timedelta
from typing import Any

import click

from turnlog import Erasure, Kept, Redacted, Redaction, Store, StoreRedaction
from turnlog.api import serving
from turnlog.cli.context import FAILED, TAMPERED, Context, command
from turnlog.cli.output import counted, note, progress_bar, session_name
from turnlog.cli.values import Age, Moment, given, pattern_of

_NAMES_SHOWN = 20
_CAUSES = {
    "future": "its last change is dated in the future",
    "erased": "the text is in the reason for its erasure, which cannot be changed",
    "subject": "it is a fork that belongs to someone else",
    "unsearched": "a part of it cannot be searched",
    "id": "the text is in an id or a tool's name, which only an erasure destroys",
    "size": "an item would pass the size limit, so give a shorter --replacement",
}
_KEEP_ACTOR = click.option(
    "--keep-actor",
    "keep",
    multiple=True,
    metavar="NAME",
    help="Leave this actor, such as one of your staff, on their events. Repeat it.",
)


@command(records=True)
@click.argument("id")
@click.argument("to", type=Moment())
def revert(context: Context, id: str, to: Any) -> None:
    """Bring back the list of an earlier version or time."""
    session = context.session(id)
    version = session.revert(to, **context.who)
    items = counted(session.count(at=version), "item")
    context.done({"version": version}, f"{id} is at version {version}, with {items}.")


@command(records=True)
@click.argument("id")
@click.argument("new_id")
@click.option("--at", type=Moment(), help="Copy the list of this version or time.")
@click.option("--metadata", is_flag=True, help="Copy the metadata too.")
def fork(context: Context, id: str, new_id: str, at: Any, metadata: bool) -> None:
    """Copy a conversation into a new session."""
    forked = context.session(id).fork(new_id, at=at, metadata=metadata, **context.who).sync
    context.done(forked.info(), f"Made {new_id}, with {counted(forked.count(), 'item')}.")


@command(destroys=True)
@click.argument("id", required=False)
@click.argument("pattern", required=False)
@click.option("--whole-store", is_flag=True, help="In every session and the admin log. Give no ID.")
@click.option("--subject", help="In all of this subject's sessions. Give no ID.")
@click.option("--regex", "-E", is_flag=True, help="PATTERN is a regular expression.")
@click.option("--ignore-case", "-i", is_flag=True, help="Ignore case.")
@click.option(
    "--item", type=int, help="Destroy the content with this number, from `show` or `grep`."
)
@click.option(
    "--replacement", default="[redacted]", show_default=True, help="What takes its place."
)
def redact(
    context: Context,
    id: str | None,
    pattern: str | None,
    whole_store: bool,
    subject: str | None,
    regex: bool,
    ignore_case: bool,
    item: int | None,
    replacement: str,
) -> None:
    """Destroy a text, or one item, in every version.

    Leave PATTERN out to be asked for it, which keeps it out of your shell's history.
    It exits with 1 if the text may be left anywhere, or if nobody ever had the subject.
    """
    if whole_store or subject is not None:
        if pattern is not None or item is not None or (whole_store and subject is not None):
            raise click.UsageError(
                "Give --whole-store or --subject, a PATTERN, and no ID or --item."
            )
        store = context.store()
        if subject is not None and not serving.has_sessions(store, subject):
            _erased_before(store, subject)
        sought = pattern_of(_ask_for_the_text() if id is None else id, regex)

        def everywhere(dry_run: bool) -> StoreRedaction:
            options = given(subject=subject, replacement=replacement, ignore_case=ignore_case)
            with progress_bar("Sessions") as progress:
                return store.redact(
                    sought, dry_run=dry_run, progress=progress, **options, **context.who
                )

        if context.destroy(everywhere, _describe_store_redaction).kept:
            raise click.exceptions.Exit(FAILED)
        return
    if id is None:
        raise click.UsageError(
            "Give an ID. To cover more than one, say --subject or --whole-store."
        )
    if pattern is not None and item is not None:
        raise click.UsageError("Give a PATTERN or --item, not both.")
    store = context.store()
    if pattern is None and item is None and not store.session(id).sync.info():
        raise ValueError(  # What was given may be the text, so it is not repeated.
            "No session has this id. To redact a text in every session, say --whole-store."
        )
    session = context.session(id, store)
    if item is None and pattern is None:
        pattern = _ask_for_the_text()

    def act(dry_run: bool) -> Redaction:
        options = {"replacement": replacement, "dry_run": dry_run, **context.who}
        if item is not None:
            return session.redact_item(item, **options)
        return session.redact(pattern_of(pattern or "", regex), ignore_case=ignore_case, **options)

    def describe(result: Redaction) -> tuple[bool, list[str]]:
        unsearched = [f"Item {n}" for n in result.unsearched] + _items_of(result.redacted)
        notes = _kept(result.kept) + _unsearched(unsearched)
        changed: dict[str, Redaction | Redacted] = {id: result}
        changed |= {f"its fork {each.session_id}": each for each in result.redacted}
        verb = "Would redact" if result.dry_run else "Redacted"
        if lines := [
            f"{verb} {_amount(n)} in {name}." for name, n in changed.items() if n.items or n.events
        ]:
            return True, [*lines, *notes, *_if_unsealed(result)]
        return False, [_nothing_redacted(result.kept), *notes]

    result = context.destroy(act, describe)
    if pattern is not None:
        sought = pattern_of(pattern, regex)
        left = store.search(sought, ignore_case=ignore_case, session_id=id, everywhere=True)
        if any(match.session_id is None for match in left):
            note("The admin log has this text too. --subject or --whole-store reaches it there.")
    if result.kept:
        raise click.exceptions.Exit(FAILED)


@command(destroys=True)
@click.argument("id", required=False)
@click.option("--subject", help="Erase all of this subject's sessions.")
@click.option("--forks", is_flag=True, help="With ID: erase its forks too, and theirs.")
@click.option("--quarantined", metavar="UID", help="Erase this quarantined session.")
@click.option("--force", is_flag=True, help="With --quarantined: even if it may be held.")
@_KEEP_ACTOR
def erase(
    context: Context,
    id: str | None,
    subject: str | None,
    forks: bool,
    quarantined: str | None,
    force: bool,
    keep: tuple[str, ...],
) -> None:
    """Destroy the content of a session, or of a subject's sessions.

    It exits with 1 if any of them is kept, if someone else's fork has a copy of a subject's
    session, or if nobody ever had the subject.
    """
    if sum(each is not None for each in (id, subject, quarantined)) != 1:
        raise click.UsageError("Give one of ID, --subject and --quarantined.")
    if forks and id is None:
        raise click.UsageError("--forks goes with an ID.")
    store = context.store()
    earlier = [] if subject is None else _erased_before(store, subject)

    def act(dry_run: bool) -> Erasure:
        options = {"dry_run": dry_run, **context.who}
        if subject is not None:
            with progress_bar("Sessions") as progress:
                return serving.erase_subject(
                    store, subject, earlier, keep_actors=keep or None, progress=progress, **options
                )
        if quarantined is not None:
            return store.erase_quarantined(quarantined, force=force, **options)
        session_id = context.session(str(id), store).session_id
        return store.erase(session_id, forks=forks, keep_actors=keep or None, **options)

    if context.destroy(act, _describe_erasure).kept:
        raise click.exceptions.Exit(FAILED)


@command(destroys=True)
@click.argument("idle_for", type=Age())
@_KEEP_ACTOR
def expire(context: Context, idle_for: timedelta, keep: tuple[str, ...]) -> None:
    """Erase the sessions that have been idle for an age such as 90d.

    It goes on past a damaged session, names it, and exits with 3.
    """
    store, start = context.store(), time.monotonic()

    def act(dry_run: bool) -> Erasure:
        # No session falls due while the question waits for its answer.
        age = idle_for + timedelta(seconds=time.monotonic() - start)
        with progress_bar("Sessions") as progress:
            return store.expire(
                age, keep_actors=keep or None, dry_run=dry_run, progress=progress, **context.who
            )

    if any(each.cause == "damaged" for each in context.destroy(act, _describe_erasure).kept):
        raise click.exceptions.Exit(TAMPERED)


@command(records=True)
@click.argument("id")
def reopen(context: Context, id: str) -> None:
    """Free an erased session's id for a new session."""
    store = context.store()
    store.reopen(context.session(id, store).session_id, **context.who)
    context.done({"session_id": id}, f"{id} is free for a new session.")


@command(records=True)
def scrub(context: Context) -> None:
    """Remove what erasure left in the database's files. Writers wait."""
    store = context.store()
    with progress_bar("Scrubbing"):
        result = store.scrub(**context.who)
    if not result:
        context.done(
            result,
            *(f"Not finished: {cause}." for cause in result.held_back),
            "Destroyed data is still on the server. Scrub again when that has ended.",
        )
        click.get_current_context().exit(FAILED)
    context.done(result, f"Scrubbed. Out of reach: {'; '.join(result.unreached)}.")


def _erased_before(store: Store, subject: str) -> list[bytes]:
    """Returns a subject's erased sessions, or raises if the subject may be mistyped."""
    with progress_bar("Erased sessions") as progress:
        found = serving.erased_uids(store, subject, progress)
    if not found and not serving.has_sessions(store, subject):
        raise ValueError(
            f"No session has the subject {subject!r}, and none that was erased had it. "
            "Check its spelling, capitals and spaces."
        )
    return found


def _ask_for_the_text() -> str:
    return str(click.prompt("Text to redact", hide_input=True, err=True))


def _describe_erasure(result: Erasure) -> tuple[bool, list[str]]:
    verb = "Would erase" if result.dry_run else "Erased"
    lines = [f"{verb} {counted(len(result.erased), 'session')}."]
    if not result.erased:
        lines = ["Nothing can be erased." if result.kept else "Nothing to erase."]
    lines += _some([f"{each.session_id or ''}  (uid {each.uid})" for each in result.erased])
    named = {each.session_id or each.uid for each in result.kept}
    lines += _kept(result.kept) + _forks([each for each in result.forks if each not in named])
    return bool(result.erased), lines + (_if_unsealed(result) if result.erased else [])


def _describe_store_redaction(result: StoreRedaction) -> tuple[bool, list[str]]:
    changed = [each for each in result.redacted if each.items or each.events]
    unsearched = _unsearched(_items_of(result.redacted))
    notes = _kept(result.kept) + unsearched
    if not changed:
        return False, [_nothing_redacted(result.kept), *notes]
    names = _some([session_name(each.session_id, each.uid) for each in changed])
    verb = "Would redact" if result.dry_run else "Redacted"
    return True, [f"{verb} {_amount(result)}, in:", *names, *notes, *_if_unsealed(result)]


def _amount(result: Redaction | Redacted | StoreRedaction) -> str:
    return f"{counted(result.items, 'item')} and the details of {counted(result.events, 'event')}"


def _items_of(sessions: list[Redacted]) -> list[str]:
    return [f"Item {n} of {each.session_id}" for each in sessions for n in each.unsearched]


def _nothing_redacted(kept: list[Kept]) -> str:
    if any(each.cause != "unsearched" for each in kept):
        return "Nothing can be redacted."
    return "No match in what could be searched." if kept else "Nothing matches."


def _unsearched(names: list[str]) -> list[str]:
    warning = (
        f"The text may still be in {counted(len(names), 'item')} with binary data or an "
        "encrypted summary, which cannot be searched. Destroy each with `redact ID --item NUMBER`:"
    )
    return [warning, *_some(names)] if names else []


def _some(names: list[str]) -> list[str]:
    more = len(names) - _NAMES_SHOWN
    rest = [f"and {more:,} more, which --json lists"] * (more > 0)
    return [f"  {line}" for line in names[:_NAMES_SHOWN] + rest]


def _kept(kept: list[Kept]) -> list[str]:
    return [
        f"Kept {session_name(each.session_id, each.uid)}: {_CAUSES.get(each.cause, each.cause)}."
        for each in kept
    ]


def _if_unsealed(result: Erasure | Redaction | StoreRedaction) -> list[str]:
    sealed = result.dry_run or result.checkpoint
    return [] if sealed else ["This could not be sealed yet. Run `turnlog seal`."]


def _forks(forks: list[str]) -> list[str]:
    return [f"The fork {name} has a copy of its own." for name in forks]


COMMANDS = [revert, fork, redact, erase, expire, reopen, scrub]
