"""The providers' own clients, behind one way to ask each of them."""

import json

APIS = ["responses", "chat", "anthropic", "gemini"]
SCHEMA = {"type": "object", "properties": {"password": {"type": "string"}}}
INSTRUCTIONS = "Be kind to the customer."


def message(api, text, role="user"):
    if api == "gemini":
        return {"role": "model" if role == "assistant" else role, "parts": [{"text": text}]}
    return {"role": role, "content": text}


class Client:
    """Each API is imported when it is first used, as that takes a second or more."""

    def __init__(self, api, http, async_http=None, retries=0):
        self.api, self._clients, self._retries = api, (http, async_http), retries

    def ask(self, *given, stream=False, instructions=INSTRUCTIONS, **more):
        """Sends texts or messages. Returns the answer, or a stream that has not been read."""
        return self._send(False, given, stream, instructions, more)

    def ask_async(self, *given, stream=False, instructions=INSTRUCTIONS, **more):
        return self._send(True, given, stream, instructions, more)

    async def finish(self, *given, is_async=False, stream=False):
        """Asks, and reads the whole answer."""
        if not is_async:
            answer = self.ask(*given, stream=stream)
            return list(answer) if stream else answer
        answer = await self.ask_async(*given, stream=stream)
        return [each async for each in answer] if stream else answer

    def _send(self, is_async, given, stream, instructions, more):
        messages = [message(self.api, each) if isinstance(each, str) else each for each in given]
        options = {"http_client": self._clients[is_async], "max_retries": self._retries}
        asked, tool = {"model": "the-model", "stream": stream, **more}, {"name": "track"}
        if self.api == "gemini":
            return self._gemini(is_async, messages, stream, instructions)
        if self.api == "anthropic":
            from anthropic import Anthropic, AsyncAnthropic

            create = (Anthropic, AsyncAnthropic)[is_async](**options).messages.create
            tools = [tool | {"input_schema": SCHEMA}]
            system = [{"type": "text", "text": instructions}]
            return create(
                messages=messages, system=system, max_tokens=99, **{"tools": tools} | asked
            )
        from openai import AsyncOpenAI, OpenAI

        client, tool = (OpenAI, AsyncOpenAI)[is_async](**options), tool | {"parameters": SCHEMA}
        if self.api == "responses":
            asked = {"tools": [tool | {"type": "function"}]} | asked
            return client.responses.create(input=messages, instructions=instructions, **asked)
        messages = [{"role": "system", "content": instructions}, *messages]
        tools = [{"type": "function", "function": tool}]
        return client.chat.completions.create(messages=messages, tools=tools, **asked)

    def _gemini(self, is_async, messages, stream, instructions):
        from google import genai

        http, async_http = self._clients
        options = {"httpx_client": http, "httpx_async_client": async_http}
        options["retry_options"] = {"attempts": self._retries + 1, "initial_delay": 0.001}
        options["retry_options"]["jitter"] = 0.001
        self._genai = client = genai.Client(http_options=options)
        models = (client.models, client.aio.models)[is_async]
        declared = {"name": "track", "parameters_json_schema": SCHEMA}
        config = {
            "system_instruction": instructions,
            "tools": [{"function_declarations": [declared]}],
        }
        send = models.generate_content_stream if stream else models.generate_content
        return send(model="the-model", contents=messages, config=config)


def as_json(value):
    return json.dumps(value, ensure_ascii=False)
