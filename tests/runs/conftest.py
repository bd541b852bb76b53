import pytest
from agents import OpenAIChatCompletionsModel, OpenAIResponsesModel
from openai import AsyncOpenAI

from support import mock_openai


@pytest.fixture
def api(monkeypatch):
    with mock_openai.serve() as mock:
        monkeypatch.setenv("OPENAI_BASE_URL", mock.url)
        monkeypatch.setenv("OPENAI_API_KEY", "dummy-api-key")
        yield mock


@pytest.fixture
async def client(api):
    async with AsyncOpenAI(max_retries=0) as made:
        yield made


@pytest.fixture
def model(client):
    return OpenAIResponsesModel("gpt-4.1", client)


@pytest.fixture(
    params=[OpenAIResponsesModel, OpenAIChatCompletionsModel], ids=["responses", "chat"]
)
def either_model(request, client):
    return request.param("gpt-4.1", client)


@pytest.fixture(params=[False, True], ids=["plain", "streamed"])
def streamed(request):
    return request.param


@pytest.fixture
def chat(sqlite_place):
    """For what does not depend on the database."""
    return sqlite_place.open().session("chat", actor="customer-7")
