"""Native compaction: chooses the range, asks the compactor, and records one event."""

from __future__ import annotations

import logging
from collections.abc import Mapping
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

from turnlog.errors import TurnlogError
from turnlog.handle import Handle
from turnlog.history.log import Log
from turnlog.history.reading import read_newest, summarize
from turnlog.history.terms import Terms
from turnlog.sdk import private
from turnlog.sdk.compactors import Compactor, Request, Summarize
from turnlog.sdk.turns import Turns

if TYPE_CHECKING:
    from agents import RunContextWrapper

logger = logging.getLogger("turnlog")


class _Response(NamedTuple):
    """The last response that the Runner told of, and the state that the server's copy matches."""

    id: str | None
    matching_head: bytes | None


class Compaction:
    def __init__(self, compactor: Compactor | Summarize) -> None:
        self._compactor = compactor if isinstance(compactor, Compactor) else Compactor(compactor)
        self._last = _Response(None, None)
        self._hidden: tuple[bytes, set[int]] = b"", set()  # from the model, in the last run

    async def run(
        self,
        handle: Handle,
        args: Mapping[str, Any],
        terms: Terms,
        wrapper: RunContextWrapper[Any] | None,
    ) -> None:
        automatic = private.is_automatic(wrapper)
        try:
            await self._run(handle, args, terms, wrapper, automatic)
        except Exception as error:
            if not automatic:
                raise
            # The run's answer is already stored. Others' messages may quote the conversation.
            cause = error if isinstance(error, TurnlogError) else type(error).__name__
            status = getattr(error, "status_code", None)
            http = f" (HTTP {status})" if status else ""
            logger.warning("Compaction was skipped and the history kept: %s%s", cause, http)

    async def _run(
        self,
        handle: Handle,
        args: Mapping[str, Any],
        terms: Terms,
        wrapper: RunContextWrapper[Any] | None,
        automatic: bool,
    ) -> None:
        whole = await handle._read(partial(read_newest, None))
        turns = Turns(whole.items)
        response_id = args.get("response_id") or self._last.id
        stored = args.get("store") is not False
        if automatic:
            self._last = _Response(response_id, None)
            if turns.pending:  # A resumed run expects to find the tail that it wrote.
                return
            seen_from, exact = private.seen_by_model(wrapper, whole.items, turns.orphans)
            if exact and stored:
                self._last = _Response(response_id, whole.head.hash)
            hidden = seen_from and not private.only_a_limit_hides_items(handle._settings)
            self._hidden = (whole.uid, set(whole.ids[:seen_from] if hidden else ()))
        uid, hidden_ids = self._hidden
        after_hidden = (index for index, each in enumerate(whole.ids, 1) if each in hidden_ids)
        earliest = max(after_hidden, default=0) if uid == whole.uid else 0

        start, stop = turns.range(earliest, self._compactor._keep_turns)
        items = whole.items[start:stop]
        if not items or not (args.get("force") or self._compactor._is_due(items)):
            return
        usable = response_id if stored and len(items) == len(whole.items) else None
        # The server's copy of a conversation is not redacted.
        vouched_for = self._last.id is None and not whole.head.redactions
        request = Request(
            items,
            mode=args.get("compaction_mode"),
            response_id=usable if self._last == (response_id, whole.head.hash) else None,
            unchecked_response_id=usable if vouched_for else None,
            wrapper=wrapper,
        )
        summary, details = await self._compactor._summarize(request)
        encoded = await handle._encoded_summary(summary)

        def commit(log: Log) -> None:
            summarize(terms, whole.part(start, stop), encoded, details, log)
            log.transaction.after_commit.append(partial(private.mark_compacted, wrapper))

        await handle._write(commit)
