import subprocess
import sys
from datetime import UTC, datetime

import genai_prices
import pytest

from banyan.core.errors import UsageError
from banyan.core.setting_values import apply
from banyan.core.settings import Settings
from banyan.core.usage import Price, Tokens
from banyan.models import prices
from banyan.models.catalog import known_models
from banyan.models.provider import ModelSpec
from banyan.models.services import CHATGPT, CLOUDS, KEY_VARIABLES, SERVICES, default_model
from support.model_server import cell
from support.providers import KEY, ask, codes

WITH_KEYS = {name: service for name, service in SERVICES.items() if name not in (CHATGPT, *CLOUDS)}


@pytest.mark.parametrize("service", WITH_KEYS.values(), ids=WITH_KEYS)
async def test_every_provider_makes_a_call_with_its_own_key_and_address(bench, service):
    server = bench.serve([cell("1")], service.wire.replace("compatible", "chat"), context_window=64_000)
    env = dict.fromkeys(service.key_variables[:1], KEY)
    env[service.url_variable or f"{service.name.upper()}_BASE_URL"] = server.url
    name = service.default_model or "vendor/model"
    provider = await bench.open(ModelSpec(f"{service.name}/{name}"), env)
    info = provider.info
    assert info.selector == f"{service.name}:{name}"
    assert KEY not in info.origin
    assert info.max_output_tokens <= info.context_window / 4
    if service.default_model:
        assert (default_model(env), bench.notices) == (info.selector, [])
        assert provider.cost_usd(Tokens(1000, 0, 1000)) > 0
    assert codes(await ask(provider)) == ["1"]
    assert (KEY in str(server.requests[0].headers)) == bool(service.key_variables)


@pytest.mark.parametrize(
    ("spec", "env", "advice"),
    [
        (ModelSpec("gpt-5"), {}, "PROVIDER:NAME"),
        (ModelSpec("anthropic:"), {}, "PROVIDER:NAME"),
        (ModelSpec("anthropic:claude-opus-5-5"), {"OPENAI_API_KEY": KEY}, "Set ANTHROPIC_API_KEY"),
        (ModelSpec("m", "localhost:8080"), {}, "Give one like"),
        (ModelSpec("m", "http://127.0.0.1:port/v1"), {}, "Give one like"),
        (ModelSpec("m", "http://me:pw@127.0.0.1/v1"), {}, "BANYAN_API_KEY"),
        (ModelSpec("local:missing.gguf"), {}, "no model file"),
    ],
)
async def test_a_mistake_says_what_to_do(bench, spec, env, advice):
    with pytest.raises(UsageError, match=advice):
        await bench.open(spec, env)


async def test_a_server_gets_no_providers_key(bench):
    server = bench.serve([cell("1")])
    await ask(await bench.open(ModelSpec("", server.url + "/"), {"OPENAI_API_KEY": KEY}))
    assert "authorization" not in server.requests[0].headers
    assert server.requests[0].body["model"] == "scripted"


async def test_a_key_with_a_line_break_inside_is_refused_unshown(bench):
    with pytest.raises(UsageError, match="Copy it again") as raised:
        await bench.reach(bench.serve(), key="sk-first\nsecond")
    assert "sk-first" not in str(raised.value)


async def test_an_unknown_price_is_none_and_a_given_one_wins(bench):
    tokens = Tokens(1_000_000, 1_000_000, 1_000_000)
    server = bench.serve()
    assert (await bench.reach(server, name="gpt-4o")).cost_usd(tokens) is None
    assert (await bench.reach(server, "openai", name="openai:not-yet-made")).cost_usd(tokens) is None
    assert (await bench.reach(server, "openai", price=Price(1, 10, 0.5))).cost_usd(tokens) == 11.5
    written = Tokens(2_000_000, 1_000_000, 1_000_000, cache_write=1_000_000)
    for given, cost in (("1,10,0.5", 12.5), ("1,10,0.5,1.25", 12.75)):
        assert apply(Settings(), {"price": given}).price.cost_usd(written) == cost
    with pytest.raises(UsageError, match="at least that of input"):
        apply(Settings(), {"price": "1,10,0.5,0"})


async def test_the_output_limit_suits_the_model_unless_one_is_given(bench):
    async def limit(route, **overrides):
        return (await bench.reach(bench.serve(), route, **overrides)).info.max_output_tokens

    assert await limit("anthropic") == 32_000
    assert await limit("openai", name="openai:gpt-4o") == 16_384
    assert await limit("anthropic", context_window=8000) == 2000
    assert await limit("anthropic", max_output_tokens=50_000) == 50_000


@pytest.mark.parametrize("tokens", [Tokens(900, 5000, 70, 300), Tokens(100_000, 400_000, 9000, 50_000)])
def test_our_sums_agree_with_the_price_librarys(tokens):
    usage = genai_prices.Usage(
        input_tokens=tokens.input + tokens.cached,
        cache_read_tokens=tokens.cached,
        cache_write_tokens=tokens.cache_write,
        output_tokens=tokens.output,
    )
    compared = 0
    for provider in ("anthropic", "openai", "google", "x-ai", "mistral"):
        for model in prices.current_models(provider):
            if (ours := prices.PublishedPrices(model).cost_usd(tokens)) is not None:
                theirs = model.get_prices(datetime.now(UTC)).calc_price(usage)["total_price"]
                assert ours == pytest.approx(float(theirs)), model.id
                compared += 1
    assert compared > 100


def test_models_are_offered_by_the_keys_present():
    assert default_model({"OPENAI_API_KEY": " "}) == "local"
    assert [model["selector"] for model in known_models({})] == ["local"]
    offered = known_models({"ANTHROPIC_API_KEY": KEY})
    assert {model["provider"] for model in offered} == {"anthropic", "local"}
    assert "anthropic:claude-haiku-4-5" in [model["selector"] for model in offered]
    assert {"ANTHROPIC_API_KEY", "GOOGLE_API_KEY", "BANYAN_API_KEY"} <= KEY_VARIABLES


async def test_opening_a_server_imports_nothing_heavy(bench):
    program = (
        "import asyncio, sys\n"
        "from banyan.models.catalog import open_provider, ModelSpec\n"
        "asyncio.run(open_provider(ModelSpec('m', sys.argv[1]), {}, len))\n"
        "print(*sys.modules)"
    )
    loaded = subprocess.check_output([sys.executable, "-c", program, bench.serve().url], text=True).split()
    assert "banyan.models.chat.client" in loaded
    assert not {"pydantic", "genai_prices", "httpx2", "numpy", "huggingface_hub"} & set(loaded)
