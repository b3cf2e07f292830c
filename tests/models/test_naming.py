import pytest

from banyan.api.accounts import variable_of
from banyan.core.settings import Settings
from banyan.core.usage import Price
from banyan.evals.running.wire import Upstream
from banyan.models.naming import with_model
from support.model_server import cell, reply


@pytest.mark.parametrize(
    "name", ["google:gemini-3.8-flash", "gemini:gemini-3.8-flash", "OpenAI:gpt-5", "Local"]
)
def test_any_spelling_of_a_provider_leaves_a_server_and_its_price_behind(name):
    saved = Settings(model="small", base_url="http://localhost:1/v1", price=Price(0, 0))
    chosen = with_model(saved, name)
    assert (chosen.model, chosen.base_url, chosen.price) == (name, None, None)


def test_any_spelling_of_a_provider_finds_its_key_and_its_server(monkeypatch):
    monkeypatch.setenv("XAI_API_KEY", "unused-0123456789")
    assert variable_of("X-AI") == variable_of("xai") == "XAI_API_KEY"
    upstream = Upstream.of(Settings(model="X-AI:grok"))
    assert (upstream.endpoint.url.hostname, upstream.model) == ("api.x.ai", "grok")


async def test_no_spelling_of_the_embedded_model_lets_an_agent_start_a_download(lab):
    lab.env |= {"HF_HUB_OFFLINE": "1", "BANYAN_CACHE": str(lab.root / "cache")}
    names = ["local:some/weights", "LOCAL:some/weights", " local:some/weights"]
    run = await lab.run([cell(*(f"await llm('hi', {name!r})" for name in names)), reply("ok")])
    assert ["only the user can start that" in output for output in run.outputs] == [True] * 3
