"""Ollama's habits. The bodies and refusals are those of version 0.24."""

import json

import pytest

from banyan.core.errors import ProviderError
from banyan.models.limits import ASSUMED_WINDOW
from support.model_server import http_error, reply
from support.providers import ask

WINDOWS = {"other:8b": 2048, "smol:latest": 4096, "me/roomy:q4": 65_536}
MODELS = {name: name for name in WINDOWS} | {"copy:latest": "smol:latest", "far:cloud": "far:cloud"}


def entry(name, **more):
    details = {"family": MODELS[name], "parameter_size": "3.1B", "quantization_level": "Q4_0"}
    return {"name": name, "details": details, **more}


def act_as_ollama(server):
    loaded = {"other:8b"}

    def load(seen):
        name = json.loads(seen.raw)["model"]
        loaded.add(MODELS[name if ":" in name else f"{name}:latest"])
        return http_error(200, {"model": name, "response": "", "done": True, "done_reason": "load"})

    def running(seen):
        models = [entry(name, context_length=window) for name, window in WINDOWS.items() if name in loaded]
        return http_error(200, {"models": models})

    entries = [{"id": name, "owned_by": "me" if "/" in name else "library"} for name in MODELS]
    server.listing = http_error(200, {"object": "list", "data": entries})
    stored = http_error(200, {"models": [entry(name) for name in MODELS]})
    server.routes = {"/api/generate": load, "/api/ps": running, "/api/tags": lambda seen: stored}
    return server


@pytest.mark.parametrize(
    ("name", "asked", "window", "warned"),
    [
        ("smol", None, 4096, True),
        ("smol:latest", 32_768, 4096, True),
        ("smol", 4096, 4096, False),
        ("copy", None, 4096, True),
        ("far:cloud", 100_000, 100_000, False),
        ("me/roomy:q4", None, 65_536, False),
        ("me/roomy:q4", 8000, 8000, False),
        ("me/roomy:q4", 100_000, 65_536, True),
    ],
)
async def test_the_window_is_at_most_what_the_loaded_model_was_given(bench, name, asked, window, warned):
    provider = await bench.reach(act_as_ollama(bench.serve()), name=name, context_window=asked)
    assert provider.info.context_window == window
    assert ["OLLAMA_CONTEXT_LENGTH" in notice for notice in bench.notices] == [True] * warned


@pytest.mark.parametrize(
    "answer", [http_error(404, "no"), http_error(200, {"models": [entry("smol:latest")]})]
)
async def test_a_hidden_or_older_api_means_the_stated_default(bench, answer):
    server = act_as_ollama(bench.serve())
    server.routes["/api/ps"] = lambda seen: answer
    assert (await bench.reach(server, name="smol")).info.context_window == ASSUMED_WINDOW
    assert "--context-window" in bench.notices[0]


async def test_no_other_server_is_asked_to_load_a_model(bench):
    server, loads = bench.serve(), []
    server.listing = http_error(200, {"data": [{"id": "ft:gpt:acme", "owned_by": "acme"}]})
    server.routes["/api/generate"] = lambda seen: loads.append(seen) or http_error(404, "no")
    await bench.reach(server, name="ft:gpt:acme")
    assert not loads


@pytest.mark.parametrize(
    "refusal",
    ['"smol" does not support thinking', 'invalid reasoning value: \'xhigh\' (must be "high", "medium")'],
)
async def test_a_refused_level_of_thinking_is_left_out(bench, refusal):
    refuse = http_error(400, {"error": {"message": refusal, "type": "invalid_request_error"}})
    _, provider = await bench.pair(lambda seen: refuse if "reasoning_effort" in seen.body else reply("ok"))
    with pytest.raises(ProviderError, match="will comply"):
        await ask(provider, thinking="xhigh")
    assert (await ask(provider, thinking="xhigh")).message.text == "ok"


@pytest.mark.parametrize(
    ("status", "refusal"),
    [
        (400, "registry.ollama.ai/library/smol:latest does not support tools"),
        (400, '"auto" tool choice requires --enable-auto-tool-choice and --tool-call-parser to be set'),
        (500, "tools param requires --jinja flag"),
        (404, "No endpoints found that support tool use."),
    ],
)
async def test_a_model_without_tools_is_told_of_the_text_protocol(bench, status, refusal):
    _, provider = await bench.pair([http_error(status, {"error": {"message": refusal}})])
    with pytest.raises(ProviderError, match="--tool-calls text") as raised:
        await ask(provider)
    assert raised.value.fault == "rejected"
