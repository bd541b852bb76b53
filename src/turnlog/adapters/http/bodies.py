"""Makes the records of a request's body and of its answer, with no credentials."""

from typing import Any

from turnlog.items.text import edit_values
from turnlog.sessions.recorder import ModelAddress, ModelReply, ModelRequest
from turnlog.wire import answers, requests
from turnlog.wire.credentials import Credentials


class CallBodies:
    """The bodies of one call. `model` names the model if the request does not."""

    def __init__(
        self, body: dict[str, Any], agent: str, model: str | None, credentials: Credentials
    ) -> None:
        self._credentials, parts = credentials, requests.taken_apart(body)
        tools = credentials.leave_out_of_tools(parts.tools)
        settings = credentials.leave_out(parts.settings)
        kept = settings | {"tools": tools}
        self._had_credentials = [key for key in kept if key in body and kept[key] != body[key]]
        self._echoed = {"instructions": body.get("instructions"), "tools": tools}
        lacks = ["the answer, which is fetched later"] * (body.get("background") is True)
        self.request = ModelRequest(
            agent=agent,
            model=ModelAddress(parts.model or model or ""),
            input=credentials.leave_out_of_input(parts.input),
            tools=tools,
            settings=settings,
            streamed=bool(body.get("stream")),
            form=parts.form,
            partial=requests.note_of_what_is_lacking(parts.settings, parts.input, lacks),
        )

    def reply(self, answer: answers.Answer, error: object = None) -> ModelReply:
        """Returns the record of an answer. The Responses API repeats parts of the request in it."""
        credentials = self._credentials
        if error is not None and answers.OUTPUT_KEYS.isdisjoint(answer):
            # It may quote the request.
            output, rest = list[Any](), edit_values(answer, credentials.scrub)
        else:
            output, rest = answers.taken_apart(answer)
        rest |= credentials.leave_out({k: rest[k] for k in self._had_credentials if k in rest})
        if "error" in rest:
            rest["error"] = edit_values(rest["error"], credentials.scrub)
        echoes = [
            key
            for key, value in self._echoed.items()
            if value
            and isinstance(value, list if key == "tools" else str)
            and rest.get(key) == value
        ]
        return ModelReply(
            output=output or None,
            response={key: value for key, value in rest.items() if key not in echoes},
            echoes=echoes or None,
            usage=answers.usage_of(answer),
            response_id=answers.id_of(answer),
            model=answers.model_of(answer),
            error=self._credentials.explain(answers.error_of(answer) if error is None else error),
        )
