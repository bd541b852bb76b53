"""The APIs of OpenAI, Anthropic, Gemini and Bedrock on loopback, which stream in small pieces.

The server that `serve` gives has these attributes:

    url        its address, with no path
    received   the JSON body of each request to a model
    answered   the whole answer to each, as it is without streaming
    others     the path of each other request
    respond    a function from a body to the answer: a text, a `ToolCall`, a `Cut`, or a status
    gzips      whether it compresses its answers
    midway     a function that runs when half of a stream has been sent
"""

import json
import zlib
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from support import in_background
from support.mock_openai import Cut, ToolCall

KEY = "key-that-must-stay-secret"
ANSWERING = "the-model-2027"


def pieces(text):
    return [text[start : start + 5] for start in range(0, len(text), 5)]


def responses(answer, number, body):
    if isinstance(answer, ToolCall):
        text, key = json.dumps(answer.arguments), "function_call_arguments"
        item = {"type": "function_call", "id": f"fc_{number}", "name": answer.name}
        item |= {"call_id": f"call_{number}", "arguments": text, "status": "completed"}
        empty = item | {"arguments": "", "status": "in_progress"}
    else:
        text, key = answer, "output_text"
        item = {"type": "message", "id": f"msg_{number}", "role": "assistant"}
        part = {"type": "output_text", "text": answer, "annotations": []}
        empty = item | {"content": [part | {"text": ""}], "status": "in_progress"}
        item |= {"content": [part], "status": "completed"}
    usage = {"input_tokens": 100, "output_tokens": 20, "total_tokens": 120}
    usage["input_tokens_details"] = {"cached_tokens": 30, "cache_write_tokens": 10}
    usage["output_tokens_details"] = {"reasoning_tokens": 5}
    whole = {"id": f"resp_{number}", "object": "response", "created_at": 1, "model": ANSWERING}
    whole |= {"instructions": body.get("instructions"), "tools": body.get("tools", [])}
    whole |= {"status": "completed", "output": [item], "usage": usage}
    place = {"output_index": 0, "content_index": 0, "item_id": item["id"]}
    begun = whole | {"status": "in_progress", "output": [], "usage": None}
    return whole, [
        {"type": "response.created", "response": begun},
        {"type": "response.output_item.added", "output_index": 0, "item": empty},
        *({"type": f"response.{key}.delta", "delta": each, **place} for each in pieces(text)),
        {"type": "response.output_item.done", "output_index": 0, "item": item},
        {"type": "response.completed", "response": whole},
    ]


def chat(answer, number, body):
    if isinstance(answer, ToolCall):
        text, finish = json.dumps(answer.arguments), "tool_calls"
        call = {"id": f"call_{number}", "type": "function"}
        message = {"role": "assistant", "content": None}
        first = call | {"index": 0, "function": {"name": answer.name, "arguments": ""}}
        deltas = [message | {"tool_calls": [first]}]
        deltas += [
            {"tool_calls": [{"index": 0, "function": {"arguments": e}}]} for e in pieces(text)
        ]
        message |= {"tool_calls": [call | {"function": {"name": answer.name, "arguments": text}}]}
    else:
        message, finish = {"role": "assistant", "content": answer}, "stop"
        deltas = [message | {"content": ""}, *({"content": each} for each in pieces(answer))]
    usage = {"prompt_tokens": 100, "completion_tokens": 20, "total_tokens": 120}
    usage["prompt_tokens_details"] = {"cached_tokens": 30, "cache_write_tokens": 10}
    usage["completion_tokens_details"] = {"reasoning_tokens": 5}
    top = {"id": f"chatcmpl-{number}", "created": 1, "model": ANSWERING}
    choice = {"index": 0, "message": message, "finish_reason": finish}
    whole = top | {"object": "chat.completion", "choices": [choice], "usage": usage}
    top |= {"object": "chat.completion.chunk", "usage": None}
    return whole, [
        *(top | {"choices": [{"index": 0, "delta": e, "finish_reason": None}]} for e in deltas),
        top | {"choices": [{"index": 0, "delta": {}, "finish_reason": finish}]},
        top | {"choices": [], "usage": usage},
        "[DONE]",
    ]


def anthropic(answer, number, body):
    if isinstance(answer, ToolCall):
        block = {"type": "tool_use", "id": f"toolu_{number}", "name": answer.name}
        empty, block, stop = block | {"input": {}}, block | {"input": answer.arguments}, "tool_use"
        texts = pieces(json.dumps(answer.arguments))
        deltas = [{"type": "input_json_delta", "partial_json": each} for each in texts]
    else:
        empty, block, stop = (
            {"type": "text", "text": ""},
            {"type": "text", "text": answer},
            "end_turn",
        )
        deltas = [{"type": "text_delta", "text": each} for each in pieces(answer)]
    usage = {"input_tokens": 60, "cache_read_input_tokens": 30, "cache_creation_input_tokens": 10}
    top = {"id": f"msg_{number}", "type": "message", "role": "assistant", "model": ANSWERING}
    ending = {"stop_reason": stop, "stop_sequence": None}
    whole = top | ending | {"content": [block], "usage": usage | {"output_tokens": 20}}
    begun = top | dict.fromkeys(ending) | {"content": [], "usage": usage | {"output_tokens": 1}}
    return whole, [
        {"type": "message_start", "message": begun},
        {"type": "content_block_start", "index": 0, "content_block": empty},
        {"type": "ping"},
        *({"type": "content_block_delta", "index": 0, "delta": each} for each in deltas),
        {"type": "content_block_stop", "index": 0},
        {"type": "message_delta", "delta": ending, "usage": {"output_tokens": 20}},
        {"type": "message_stop"},
    ]


def gemini(answer, number, body):
    if isinstance(answer, ToolCall):
        parts = streamed = [{"functionCall": {"name": answer.name, "args": answer.arguments}}]
    else:
        parts, streamed = [{"text": answer}], [{"text": each} for each in pieces(answer)]
    usage = {"promptTokenCount": 100, "cachedContentTokenCount": 30, "totalTokenCount": 120}
    usage |= {"candidatesTokenCount": 15, "thoughtsTokenCount": 5}

    def chunk(parts, **ending):
        candidate = {"content": {"role": "model", "parts": parts}, "index": 0, **ending}
        top = {"responseId": f"gemini-{number}", "modelVersion": ANSWERING}
        return top | {"candidates": [candidate]} | ({"usageMetadata": usage} if ending else {})

    events = [*(chunk([each]) for each in streamed), chunk([{"text": ""}], finishReason="STOP")]
    return chunk(parts, finishReason="STOP"), events


def converse(answer, number, body):
    message = {"role": "assistant", "content": [{"text": answer}]}
    usage = {"inputTokens": 100, "outputTokens": 20, "totalTokens": 120}
    return {"output": {"message": message}, "stopReason": "end_turn", "usage": usage}, []


APIS = {
    "/responses": responses,
    "/chat/completions": chat,
    "/v1/messages": anthropic,
    "enerateContent": gemini,
    "/converse": converse,
}


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self):
        mock, path = self.server, self.path.partition("?")[0]
        data = self.rfile.read(int(self.headers["Content-Length"]))
        if not (api := next((APIS[each] for each in APIS if path.endswith(each)), None)):
            mock.others.append(path)
            return self.send(200, "application/json", ['{"input_tokens": 1, "data": []}'])
        mock.received.append(body := json.loads(data))
        if isinstance(answer := mock.respond(body), int):
            mock.answered.append(None)
            error = {"error": {"message": f"{KEY} may not ask {json.dumps(body)}"}}
            return self.send(answer, "application/json", [json.dumps(error)])
        is_cut = isinstance(answer, Cut)
        whole, events = api(answer.text + "....." if is_cut else answer, len(mock.received), body)
        mock.answered.append(whole)
        if not (body.get("stream") or ":stream" in path):
            return self.send(200, "application/json", [json.dumps(whole)], is_cut)
        lines = list(map(as_event, events))
        if is_cut:
            lines = lines[: next(n for n, each in enumerate(lines) if '"....."' in each)]
        self.send(200, "text/event-stream", lines, is_cut)

    def send(self, status, kind, texts, is_cut=False):
        self.send_response(status)
        headers = {"Content-Type": kind, "Transfer-Encoding": "chunked", "retry-after-ms": "1"}
        encoding = {"Content-Encoding": "gzip"} if self.server.gzips else {}
        for name, value in (headers | encoding).items():
            self.send_header(name, value)
        self.end_headers()
        packer = zlib.compressobj(wbits=31)
        with suppress(ConnectionError):
            for number, data in enumerate(each.encode() for each in texts):
                if number and number == len(texts) // 2:
                    self.server.midway()
                if self.server.gzips:
                    data = packer.compress(data) + packer.flush(zlib.Z_SYNC_FLUSH)
                self.send_chunk(data)
            self.close_connection = is_cut
            if self.server.gzips and not is_cut:
                self.send_chunk(packer.flush())
            if not is_cut:
                self.send_chunk(b"")

    def send_chunk(self, data):
        self.wfile.write(b"%x\r\n%s\r\n" % (len(data), data))

    def handle(self):
        with suppress(ConnectionError):  # A client may leave before the end.
            super().handle()

    def log_message(self, *arguments):
        pass


def as_event(event):
    if isinstance(event, str):
        return f"data: {event}\n\n"
    name = f"event: {event['type']}\n" if "type" in event else ""
    return f"{name}data: {json.dumps(event)}\n\n"


@contextmanager
def serve():
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as mock:
        mock.url = f"http://127.0.0.1:{mock.server_port}"
        mock.received, mock.answered, mock.others = [], [], []
        mock.gzips, mock.midway = False, lambda: None
        mock.respond = lambda body: f"This is answer {len(mock.received)}."
        with in_background(mock):
            yield mock


def environment(url):
    """Points every client at the mock, and switches off each framework's telemetry."""
    return {
        **dict.fromkeys(["OPENAI_API_KEY", "ANTHROPIC_API_KEY", "GOOGLE_API_KEY"], KEY),
        **dict.fromkeys(["ANTHROPIC_BASE_URL", "GOOGLE_GEMINI_BASE_URL", "AWS_ENDPOINT_URL"], url),
        **dict.fromkeys(["AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"], KEY),
        **dict.fromkeys(["AWS_EC2_METADATA_DISABLED", "OTEL_SDK_DISABLED", "NO_GCE_CHECK"], "true"),
        "OPENAI_BASE_URL": f"{url}/v1",
        "AWS_DEFAULT_REGION": "eu-west-2",
    }
