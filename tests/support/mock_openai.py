"""OpenAI's API on loopback: Responses and Chat Completions, plain and streamed, and compaction.

The server that `serve` gives has these attributes:

    url              the base URL for a client
    model_requests   the body of each call to a model
    respond          a function from such a body to the answer: text, a `ToolCall`, an item of
                     output, a `Cut` stream, or an HTTP status
    requests         the body of each call to `responses.compact`
    output, status   what that answers, in place of `[SUMMARY]` and 200
    during_request   a function that runs before it answers
    keeps_responses  if false, it refuses `previous_response_id`
"""

import json
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple

from openai.types.chat import ChatCompletion, ChatCompletionChunk
from openai.types.responses import CompactedResponse, Response

from support import in_background

SUMMARY = {"id": "cmp_1", "type": "compaction", "encrypted_content": "opaque"}
USAGE = {
    "input_tokens": 100,
    "input_tokens_details": {"cached_tokens": 0, "cache_write_tokens": 0},
    "output_tokens": 20,
    "output_tokens_details": {"reasoning_tokens": 0},
    "total_tokens": 120,
}
CHAT_USAGE = {"prompt_tokens": 100, "completion_tokens": 20, "total_tokens": 120}


class ToolCall(NamedTuple):
    name: str
    arguments: dict
    id: str | None = None  # By default each call has one of its own.


class Cut(NamedTuple):
    """A stream that ends after this text."""

    text: str


def sent(body):
    """The items or messages of a request to a model."""
    return body["input"] if "input" in body else body["messages"]


def response(answer, number, model):
    if isinstance(answer, ToolCall):
        item = {"type": "function_call", "id": f"fc_{number}", "name": answer.name}
        item |= {
            "call_id": answer.id or f"call_{number}",
            "arguments": json.dumps(answer.arguments),
        }
    elif isinstance(answer, dict):
        item = answer
    else:
        item = {"type": "message", "id": f"msg_{number}", "role": "assistant"}
        item["content"] = [{"type": "output_text", "text": answer, "annotations": []}]
    return Response(
        id=f"resp_{number}",
        object="response",
        created_at=1,
        model=model,
        status="completed",
        output=[item | {"status": "completed"}],
        parallel_tool_calls=False,
        tool_choice="auto",
        tools=[],
        usage=USAGE,
    ).to_dict()


def response_events(answer, number, model):
    if isinstance(answer, Cut):
        delta = {"type": "response.output_text.delta", "delta": answer.text, "sequence_number": 1}
        return [response_events("", number, model)[0], delta]
    whole = response(answer, number, model)
    item = {"output_index": 0, "item": whole["output"][0]}
    events = [
        {"type": "response.created", "response": whole | {"status": "in_progress", "output": []}},
        {"type": "response.output_item.added", **item},
        {"type": "response.output_item.done", **item},
        {"type": "response.completed", "response": whole},
    ]
    return [event | {"sequence_number": index} for index, event in enumerate(events)]


def chat_reply(kind, field, answer, number, model):
    message, finish = {"role": "assistant", "content": answer}, "stop"
    if isinstance(answer, ToolCall):
        call = {"index": 0, "id": answer.id or f"call_{number}", "type": "function"}
        call["function"] = {"name": answer.name, "arguments": json.dumps(answer.arguments)}
        message, finish = {"role": "assistant", "tool_calls": [call]}, "tool_calls"
    elif isinstance(answer, Cut):
        message, finish = {"role": "assistant", "content": answer.text}, None
    return kind(
        id=f"chatcmpl-{number}",
        object="chat.completion" if kind is ChatCompletion else "chat.completion.chunk",
        created=1,
        model=model,
        choices=[{"index": 0, field: message, "finish_reason": finish}],
        usage=CHAT_USAGE,
    ).to_dict()


REPLIES = {
    ("/v1/responses", False): response,
    ("/v1/responses", True): response_events,
    ("/v1/chat/completions", False): lambda *call: chat_reply(ChatCompletion, "message", *call),
    ("/v1/chat/completions", True): lambda *call: [chat_reply(ChatCompletionChunk, "delta", *call)],
}


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"  # keeps connections alive, as the real service does
    disable_nagle_algorithm = True

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        status, reply = (self.compact if self.path == "/v1/responses/compact" else self.model)(body)
        if status != 200:
            reply = {"error": {"message": json.dumps(body)}}  # Real errors can quote the request.
        if isinstance(reply, list):
            kind = "text/event-stream"
            text = "".join(f"data: {data}\n\n" for data in [*map(json.dumps, reply), "[DONE]"])
        else:
            kind, text = "application/json", json.dumps(reply)
        self.send_response(status)
        self.send_header("Content-Type", kind)
        self.send_header("Content-Length", str(len(text)))
        if self.close_connection:
            self.send_header("Connection", "close")
        self.end_headers()
        self.wfile.write(text.encode())

    def model(self, body):
        mock = self.server
        mock.model_requests.append(body)
        number, answer = len(mock.model_requests), mock.respond(body)
        if isinstance(answer, int):
            return answer, None
        return 200, REPLIES[self.path.partition("?")[0], bool(body.get("stream"))](
            answer, number, body["model"]
        )

    def compact(self, body):
        mock = self.server
        mock.requests.append(body)
        mock.during_request()
        if "previous_response_id" in body and not mock.keeps_responses:
            return 400, None
        reply = CompactedResponse(
            id="resp_c", created_at=1, object="response.compaction", output=[SUMMARY], usage=USAGE
        ).to_dict()
        if mock.output is not None:
            reply["output"] = mock.output
        return mock.status, reply

    def log_message(self, *arguments):
        pass


@contextmanager
def serve():
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as mock:
        mock.url = f"http://127.0.0.1:{mock.server_port}/v1"
        mock.requests, mock.output, mock.status, mock.during_request = [], None, 200, lambda: None
        mock.model_requests, mock.keeps_responses = [], True
        mock.respond = lambda body: f"answer {len(mock.model_requests)}"
        with in_background(mock):
            yield mock
