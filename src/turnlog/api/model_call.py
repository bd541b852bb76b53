"""A recorded call, which can be sent again."""

from __future__ import annotations

import warnings
from typing import TYPE_CHECKING

from turnlog.adapters.http.destinations import unrecorded
from turnlog.adapters.openai import private
from turnlog.errors import ErasedError
from turnlog.log.log import Log
from turnlog.results import CallRecord
from turnlog.sessions.handle import SessionHandle
from turnlog.sessions.runs import calls

if TYPE_CHECKING:
    from agents import Model, ModelResponse


class ModelCall(CallRecord):
    """A ModelCall is one request to a model, and what came of it.

    - `id` is the version that recorded it, and `run` is the id of its run.
    - `model` is the one that was asked for, and is empty if the request named none.
      `response_model` is the one that answered.
    - `request` and `response` are the bodies, for a call that was not recorded by `Runner`.
    - `partial` says what the model saw that this record lacks.
    - `redacted` says whether a redaction has changed the request since.
    - `masked` says whether the model was sent text that the store's mask keeps out of this record.
    """

    async def replay(
        self, model: Model | str | None = None, *, drop: bool = False
    ) -> ModelResponse:
        """Sends the request again, and returns the response. It runs no tool and stores nothing.

        `drop` leaves out hosted tools and server-side conversations, which are otherwise refused.
        """
        if self.request is not None:
            raise ValueError(
                "replay() sends the calls that turnlog.Runner recorded. This one has the body of "
                "its request in `request`, which you can send with your own client."
            )
        private.RUNNER.require()
        from turnlog.adapters.openai.runs.replay import replay

        handle, uid = vars(self)["_source"]

        def read_again(log: Log) -> tuple[CallRecord, calls.ModelAddress]:
            """Reads the call as it is now, so that nothing is sent that was destroyed since."""
            if log.uid != uid:
                raise ErasedError("The session that made this call is gone.")
            [call] = calls.model_calls(log, None, None, self.id - 1, 1)
            return call, calls.address_of(log, self.id)

        call, address = await handle.read(read_again)
        if call.redacted:
            warnings.warn(
                "The request has been redacted since the call, so the model is not sent what it "
                "saw then.",
                stacklevel=2,
            )
        with unrecorded():
            return await replay(handle, call, address, model, drop)


def replayable(call: CallRecord, handle: SessionHandle, uid: bytes) -> ModelCall:
    made = object.__new__(ModelCall)
    vars(made).update(vars(call), _source=(handle, uid))
    return made
