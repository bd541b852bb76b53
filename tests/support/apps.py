"""One support agent in each of three frameworks, behind the same calls.

Each has the tools `find` and `refund`, and `refund` waits for approval. `respond` plays the model:
it calls a tool if a question begins with the tool's name.
"""

import json
from datetime import datetime

import turnlog
from support.mock_openai import ToolCall

INSTRUCTIONS = "SECRET-RULES: never promise a date."
REFUNDS = []  # what the tool has refunded in this process


def find(what: str) -> str:
    """Finds a parcel."""
    if what == "nothing":
        raise LookupError("INTERNAL-FAULT")
    return f"found {what}"


def refund(what: str) -> str:
    """Refunds a parcel."""
    REFUNDS.append(what)
    return f"refunded {what}"


def respond(body):
    last = (body.get("messages") or body.get("contents") or body["input"])[-1]
    said = last.get("content") or last.get("parts") or ""
    said = said if isinstance(said, str) else said[0].get("text", "")
    name, _, what = said.partition(" ")
    if last.get("role") == "user" and name in ("find", "refund"):
        return ToolCall(name, {"what": what})
    return f"Noted: {said}" if last.get("role") == "user" and said else "That is done."


class PydanticApp:
    def __init__(self, store, http):
        from openai import AsyncOpenAI
        from pydantic_ai import Agent, DeferredToolRequests, Tool
        from pydantic_ai.models.openai import OpenAIChatModel
        from pydantic_ai.providers.openai import OpenAIProvider

        from turnlog.pydantic_ai import TurnlogConversationStore

        self.kept = TurnlogConversationStore(store)
        provider = OpenAIProvider(openai_client=AsyncOpenAI(http_client=http, max_retries=0))
        self.agent = Agent(
            OpenAIChatModel("gpt-5", provider=provider),
            name="support",
            instructions=INSTRUCTIONS,
            system_prompt=INSTRUCTIONS,
            tools=[find, Tool(refund, requires_approval=True)],
            output_type=[str, DeferredToolRequests],
        )

    def session_id(self, user, name):
        return name

    async def say(self, user, name, text):
        from pydantic_ai import Conversation

        conversation = await self.kept.load(name, scope=user) or Conversation(conversation_id=name)
        await self.run(user, conversation, text)

    async def run(self, user, conversation, text=None, **options):
        options |= {"conversation": conversation, "capabilities": [self.kept.recording(scope=user)]}
        await self.kept.save(await self.agent.run(text, **options), scope=user)

    async def decide(self, user, name, approved):
        conversation = await self.kept.load(name, scope=user)
        requests = conversation.deferred_tool_requests
        results = requests.build_results(approvals={requests.approvals[0].tool_call_id: approved})
        await self.run(user, conversation, deferred_tool_results=results)

    async def texts(self, user, name):
        if conversation := await self.kept.load(name, scope=user):
            parts = (part for each in conversation.messages for part in each.parts)
            return [each.content for each in parts if each.part_kind in ("user-prompt", "text")]

    async def names(self, user):
        return [each.conversation_id for each in await self.kept.list_conversations(scope=user)]

    async def delete(self, user, name):
        await self.kept.delete(name, scope=user)


class AdkApp:
    def __init__(self, store, http):
        from google import genai
        from google.adk.agents import LlmAgent
        from google.adk.models import Gemini
        from google.adk.tools import FunctionTool

        from turnlog.adk import TurnlogRunner, TurnlogSessionService

        self.kept = TurnlogSessionService(store)
        client = genai.Client(http_options={"httpx_async_client": http})
        self.agent = LlmAgent(
            name="support",
            model=Gemini(model="gemini-3-flash", client=client),
            instruction=INSTRUCTIONS,
            tools=[find, FunctionTool(refund, require_confirmation=True)],
            output_key="last_answer",
        )
        self.runner = TurnlogRunner(
            app_name="shop", agent=self.agent, session_service=self.kept, auto_create_session=True
        )

    def session_id(self, user, name):
        return self.kept.session_id(app_name="shop", user_id=user, session_id=name)

    def events(self, user, name, **part):
        from google.genai import types

        message = types.Content(role="user", parts=[types.Part(**part)])
        return self.runner.run_async(user_id=user, session_id=name, new_message=message)

    async def say(self, user, name, text):
        return [each async for each in self.events(user, name, text=text)]

    async def load(self, user, name):
        return await self.kept.get_session(app_name="shop", user_id=user, session_id=name)

    async def decide(self, user, name, approved):
        events = (await self.load(user, name)).events
        asked = [call for each in events for call in each.get_function_calls()][-1]
        answer = {"id": asked.id, "name": asked.name, "response": {"confirmed": approved}}
        return [each async for each in self.events(user, name, function_response=answer)]

    async def texts(self, user, name):
        if session := await self.load(user, name):
            parts = (part for each in session.events if each.content for part in each.content.parts)
            return [each.text for each in parts if each.text]

    async def names(self, user):
        listed = await self.kept.list_sessions(app_name="shop", user_id=user)
        return [each.id for each in listed.sessions]

    async def delete(self, user, name):
        await self.kept.delete_session(app_name="shop", user_id=user, session_id=name)


class ChatKitApp:
    """ChatKit asks for an approval with a tool that runs in the browser."""

    def __init__(self, store, http):
        from agents import Agent, OpenAIResponsesModel, RunContextWrapper, function_tool
        from chatkit import agents as bridge
        from chatkit.server import ChatKitServer
        from openai import AsyncOpenAI

        from turnlog.chatkit import TurnlogStore

        @function_tool(name_override="refund")
        def ask(context: RunContextWrapper, what: str) -> None:
            call = bridge.ClientToolCall(name="refund", arguments={"what": what})
            context.context.client_tool_call = call

        agent = Agent(
            name="support",
            model=OpenAIResponsesModel("gpt-5", AsyncOpenAI(http_client=http, max_retries=0)),
            instructions=INSTRUCTIONS,
            tools=[function_tool(find), ask],
            tool_use_behavior={"stop_at_tool_names": ["refund"]},
        )

        class Server(ChatKitServer):
            async def respond(self, thread, message, context):
                page = await self.store.load_thread_items(thread.id, None, 100, "asc", context)
                if message:
                    thread.title = thread.title or message.content[0].text
                elif (call := page.data[-1]).output is True:
                    refund(**call.arguments)
                own = bridge.AgentContext(thread=thread, store=self.store, request_context=context)
                given, runs = await bridge.simple_to_agent_input(page.data), self.store.runs
                result = turnlog.Runner.run_streamed(
                    agent, given, context=own, session=runs(thread, context)
                )
                async for event in bridge.stream_agent_response(own, result):
                    yield event

        self.kept = TurnlogStore(store, subject=lambda context: context["user"])
        self.server = Server(self.kept)

    def session_id(self, user, name):
        return name

    async def send(self, user, kind, **params):
        request = json.dumps({"type": f"threads.{kind}", "params": params})
        stream = await self.server.process(request, {"user": user})
        events = [json.loads(each.removeprefix(b"data: ")) async for each in stream]
        if any(each["type"] == "error" for each in events):
            raise RuntimeError("ChatKit told the browser of an error.")

    async def say(self, user, name, text):
        from chatkit.types import ThreadMetadata

        if await self.texts(user, name) is None:
            thread = ThreadMetadata(id=name, created_at=datetime.now().astimezone())
            await self.kept.save_thread(thread, {"user": user})
        content = [{"type": "input_text", "text": text}]
        given = {"content": content, "attachments": [], "inference_options": {}}
        await self.send(user, "add_user_message", thread_id=name, input=given)

    async def decide(self, user, name, approved):
        await self.send(user, "add_client_tool_output", thread_id=name, result=approved)

    async def texts(self, user, name):
        from chatkit.store import NotFoundError

        try:
            await self.kept.load_thread(name, {"user": user})
        except NotFoundError:
            return None
        page = await self.kept.load_thread_items(name, None, 100, "asc", {"user": user})
        return [each.content[0].text for each in page.data if each.type.endswith("_message")]

    async def names(self, user):
        page = await self.kept.load_threads(100, None, "asc", {"user": user})
        return [each.id for each in page.data]

    async def delete(self, user, name):
        await self.kept.delete_thread(name, {"user": user})


APPS = {"chatkit": ChatKitApp, "pydantic-ai": PydanticApp, "adk": AdkApp}
