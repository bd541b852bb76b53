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
    - `ended` is `None` if the process was killed.
    - `model` is the one that was asked for. It is empty if the request named none, as when a stored
      prompt chose it. `response_model` is the one that answered.
    - `usage` is `None` if the provider reported none.
    - `partial` says what the model saw that this record lacks, such as what the provider keeps or
      what `extra_body` replaces.
    - `redacted` says whether a redaction has changed the request since. It is also true of a call
      that was recorded without a text that was destroyed during its run.
    - `masked` says whether the model was sent text that the store's mask keeps out of this record.

    From `turnlog.Runner`, `input` and `tools` are in the form of the Responses API, even if the
    model class converts them for another API. Handoffs are among the tools, `settings` holds any
    output schema, and `request` and `response` are `None`. From a recording client, the fields are
    in the API's own shape, and `request` and `response` are the bodies. `instructions` is then the
    text of the system prompt, and `settings` is the rest of the body. A streamed `response` is put
    together as if it had not been streamed. A stream that was cut, or closed before its end, has an
    `error` and the output that had arrived.

    Each retry is a call of its own, except that the OpenAI client's retries under `turnlog.Runner`
    are one call.

    The record omits credentials. Those are the values of extra headers and queries, a hosted tool's
    authorization, a URL's user and query values, and settings with names such as `api_key`.

    The large fields are put together each time that you use them, so keep one in a variable if you
    need it often.
    """

    async def replay(
        self, model: Model | str | None = None, *, drop: bool = False
    ) -> ModelResponse:
        """Sends the request again, and returns the response. It runs no tool and stores nothing.

        - `model` is a name or an instance. Without one, the process that made the call uses the
          same model object. Any other process uses the SDK's default client, and refuses if that
          has another address than the call went to.
        - `drop` leaves out hosted tools and server-side conversations, which are otherwise refused.

        Omitted credentials are not sent. A request that has been redacted is sent in its redacted
        form, with a warning.

        It sends only the calls that `turnlog.Runner` recorded. Any other has the body in `request`,
        which you can send with your own client.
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
