"""Native compaction: decides when, chooses the range, asks the compactor, and records one event."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

from turnlog.adapters.http.destinations import unrecorded
from turnlog.adapters.openai import private, seen
from turnlog.adapters.openai.compactors import CompactionRequest, Compactor, Summarize
from turnlog.adapters.openai.features import sdk_is_loaded
from turnlog.adapters.openai.seen import Caller, logger, warn_once
from turnlog.errors import safe_to_log
from turnlog.format.items import decode
from turnlog.items.turns import Turns, has_result, starts_turn, worth_compacting
from turnlog.sessions.excerpts import Excerpt
from turnlog.sessions.handle import Terms

if TYPE_CHECKING:
    from agents import RunContextWrapper

_BEHIND_A_PROXY = (
    "the session is behind a proxy that hides what the model saw. Have the proxy forward "
    "run_compaction, and name the parameter `wrapper` in that and in the four session methods."
)
_UNDER_THE_SDKS_WRAPPER = (
    "OpenAIResponsesCompactionSession compacts in its place. Use one of the two."
)
_ENCRYPTED = (
    "EncryptedSession has encrypted the items, so no compactor can read them. "
    "Turnlog encrypts by itself: use its session directly."
)
_NO_RESPONSE_ID = (
    'the Runner gave no response id for the mode "previous_response_id". Use "auto" or "input".'
)
_HIDDEN = (
    "the model did not see some of the stored items, and they may have been hidden on purpose. "
    "They and all older items stay in the list. Replace them with session.compact if you wish."
)
_SETUP_IS_HIDDEN = (
    "A session's compactor cannot see how the run is set up, so it compacts only what the model "
    "saw. A proxy that runs the session's methods in another task or thread has this effect."
)
_MANY_HIDDEN = 10


class _Response(NamedTuple):
    """The last response that the Runner told of, and the state that the server's copy matches."""

    id: str | None
    matching_head: bytes | None


class Compaction:
    def __init__(self, compactor: Compactor | Summarize) -> None:
        self._compactor = compactor if isinstance(compactor, Compactor) else Compactor(compactor)
        self._last = _Response(None, None)
        self._hidden: tuple[bytes, set[int]] = b"", set()  # from the model, in the last run
        self.check_the_sdk()

    def check_the_sdk(self) -> None:
        if sdk_is_loaded():
            self._compactor._feature.require()

    async def run(
        self,
        caller: Caller,
        args: Mapping[str, Any],
        terms: Terms,
        wrapper: RunContextWrapper[Any] | None,
    ) -> None:
        """Serves `run_compaction`, whether the Runner calls it or the application does."""
        self.check_the_sdk()
        if seen.is_automatic(args, wrapper):
            with _failure_logged():
                self._last = _Response(args.get("response_id"), None)
                run = seen.current_run(caller, wrapper)
                if run.exchange is None:
                    _warn_once(caller, _BEHIND_A_PROXY)
                else:
                    await self._in_a_run(caller, run, args, terms)
            return
        whole = await caller.handle.excerpt()
        if private.are_encrypted(whole.items):
            raise ValueError(f"The session cannot be compacted: {_ENCRYPTED}")
        covered = await self._choose(caller, whole, Turns(whole.items), len(whole.items), 0)
        if covered and (args.get("force") or await self._is_due(caller, whole, covered)):
            await self._compact(caller, whole, covered, args, terms, wrapper)

    async def after_add(
        self, caller: Caller, added: Sequence[bytes], wrapper: RunContextWrapper[Any] | None
    ) -> None:
        """Compacts where the Runner will not ask: with no response id, or after a tool's output."""
        if not added or not sdk_is_loaded():
            return
        with _failure_logged():
            self.check_the_sdk()
            last = decode(added[-1])
            if starts_turn(last):
                return
            run = seen.current_run(caller, wrapper)
            if run.will_ask:
                if run.under_the_sdks_wrapper:
                    _warn_once(caller, _UNDER_THE_SDKS_WRAPPER)
                return
            if run.exchange is None:
                if seen.is_behind_a_proxy(run, last):
                    _warn_once(caller, _BEHIND_A_PROXY)
                return
            self._last = _Response(self._last.id, None)
            # A write that can be resumed is found again by its items and as many before them.
            resumable = run.resumable
            if resumable is None:
                resumable = any(has_result(decode(item)) for item in added)
            tail = 2 * len(added) + 1 if resumable else 0
            terms = caller.handle.own_terms(context=run.wrapper)
            await self._in_a_run(caller, run, {}, terms, added=len(added), tail=tail)

    async def _in_a_run(
        self,
        caller: Caller,
        run: seen.SeenRun,
        args: Mapping[str, Any],
        terms: Terms,
        *,
        added: int = 0,
        tail: int = 0,
    ) -> None:
        """Compacts what the model saw. `added` items were just stored, and the last `tail` stay."""
        whole = await caller.handle.excerpt()
        items, turns = whole.items, Turns(whole.items)
        if not items or seen.has_tried(run, whole.uid, whole.ids[turns.last_start]):
            return
        if private.are_encrypted(items):
            return _warn_once(caller, _ENCRYPTED)
        if run.has_a_limit is None:
            warn_once(caller.handle, _SETUP_IS_HIDDEN)

        # No filter has yet had its say on a tool's output or on an error handler's answer.
        originals = caller.handle.unmasked(items)
        unfinished = added > 0 and not seen.is_the_models_answer(run.exchange, originals[-1])
        sent = max(len(items) - added, 0) if unfinished else len(items)
        while unfinished and sent and has_result(items[sent - 1]):
            sent -= 1
        seen_from, exact = seen.seen_by_model(run.exchange, items[:sent], turns.orphans, originals)
        harmless = not seen_from or seen.hid_nothing_on_purpose(run, items)
        hidden = [] if harmless else whole.ids[:seen_from]
        self._hidden = whole.uid, set(hidden)
        if turns.pending:  # A resumed run expects to find the tail that it wrote.
            return
        if exact and args.get("store") is not False and not added:
            self._last = _Response(args.get("response_id"), whole.head.hash)
        # After a tool's output the run may go on, so it does only what an earlier run left undone.
        if added and has_result(items[-1]) and not turns.previous_turn_has_no_answer():
            return

        latest = min(sent, len(items) - tail)
        covered = await self._choose(caller, whole, turns, latest, keep_turns=int(unfinished))
        if not covered or not (args.get("force") or await self._is_due(caller, whole, covered)):
            if worth_compacting(items[: len(hidden)]) >= _MANY_HIDDEN:
                _warn_once(caller, _HIDDEN)
        elif added and self._compactor._needs_a_response_id:
            if run.will_ask is False:
                _warn_once(caller, _NO_RESPONSE_ID)
        else:
            seen.note_try(run, whole.uid, whole.ids[turns.last_start])
            await self._compact(caller, whole, covered, args, terms, run.wrapper)

    async def _choose(
        self, caller: Caller, whole: Excerpt, turns: Turns, latest: int, keep_turns: int
    ) -> list[int]:
        """Returns the positions to summarise. They all come after the last hidden item."""
        uid, hidden = self._hidden
        after_hidden = (index for index, each in enumerate(whole.ids, 1) if each in hidden)
        earliest = max(after_hidden, default=0) if uid == whole.uid else 0
        summaries = await _summaries(caller, whole, earliest) if earliest else []
        keep_turns = max(keep_turns, self._compactor._keep_turns)
        return turns.to_compact(earliest, latest, keep_turns, summaries[:1])

    async def _is_due(self, caller: Caller, whole: Excerpt, covered: list[int]) -> bool:
        items, trigger = [whole.items[index] for index in covered], self._compactor._trigger_tokens
        if self._compactor._is_due(items):
            return True
        if trigger is None:
            return False
        sizes = await caller.handle.call(lambda: [caller.budget.tokens([i]) for i in items])
        if sum(sizes) < trigger:
            return False
        # Otherwise a summary as long as the trigger would be compacted again on every turn.
        earlier = set(await _summaries(caller, whole, covered[0]))
        new: int = sum(size for at, size in zip(covered, sizes, strict=True) if at not in earlier)
        return 2 * new >= trigger

    async def _compact(
        self,
        caller: Caller,
        whole: Excerpt,
        covered: list[int],
        args: Mapping[str, Any],
        terms: Terms,
        wrapper: RunContextWrapper[Any] | None,
    ) -> None:
        response_id = args.get("response_id") or self._last.id
        everything = args.get("store") is not False and len(covered) == len(whole.items)
        usable = response_id if everything else None
        # The server's copy of a conversation is neither redacted nor masked.
        differs = whole.head.redactions or await caller.handle.finds_a_mask()
        vouched_for = self._last.id is None and not self._hidden[0] and not differs
        request = CompactionRequest(
            [whole.items[index] for index in covered],
            mode=args.get("compaction_mode"),
            response_id=usable if self._last == (response_id, whole.head.hash) else None,
            unchecked_response_id=usable if vouched_for else None,
            wrapper=wrapper,
            handle=caller.handle,
        )
        with unrecorded(but_in=caller.handle):  # Another session's run must not get this history.
            summary = await self._compactor._summarize(request)
        start, stop = covered[0], covered[-1] + 1
        # Waiting turns go ahead of the summary, where the next compaction need not move them.
        waiting = [whole.items[index] for index in sorted(set(range(start, stop)) - set(covered))]
        done = partial(private.mark_compacted, wrapper)
        summary = summary._replace(kept=waiting)
        await caller.handle.summarize(whole.part(start, stop), summary, terms, done)


async def _summaries(caller: Caller, whole: Excerpt, earliest: int) -> list[int]:
    """Returns the positions from `earliest` on of the items that a compaction stored."""
    return [earliest + index for index in await caller.handle.summaries_in(whole.part(earliest))]


@contextmanager
def _failure_logged() -> Iterator[None]:
    """Logs a failure and lets the run go on, as its items are stored already."""
    try:
        yield
    except Exception as error:
        status = getattr(error, "status_code", None)
        http = f" (HTTP {status})" if status else ""
        logger.warning(
            "Compaction was skipped and the history kept: %s%s", safe_to_log(error), http
        )


def _warn_once(caller: Caller, reason: str) -> None:
    warn_once(caller.handle, f"A session's compactor cannot do its work: {reason}")
