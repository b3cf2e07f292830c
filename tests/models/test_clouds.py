import json
import struct
import sys
import zlib

import pytest

from banyan.core.errors import ProviderError, UsageError
from banyan.core.messages import ToolResult
from banyan.core.usage import Tokens
from banyan.models.provider import ModelSpec
from support.cloud import Cloud, stay_on_loopback
from support.model_server import cell
from support.providers import KEY, ask, codes

CLAUDE = "bedrock:us.anthropic.claude-sonnet-4-6"


@pytest.fixture
def quiet(monkeypatch, tmp_path):
    return stay_on_loopback(monkeypatch, tmp_path)


def frame(kind, payload, message="event"):
    """One message of AWS's binary event stream."""
    names = {":message-type": message, f":{message}-type": kind, ":content-type": "application/json"}
    headers = b"".join(
        struct.pack(f">B{len(k)}sBH{len(v)}s", len(k), k.encode(), 7, len(v), v.encode())
        for k, v in names.items()
    )
    body = json.dumps(payload).encode()
    data = struct.pack(">II", 16 + len(headers) + len(body), len(headers))
    data += struct.pack(">I", zlib.crc32(data)) + headers + body
    return data + struct.pack(">I", zlib.crc32(data))


FRAMES = [
    frame("messageStart", {"role": "assistant"}),
    frame(
        "contentBlockStart",
        {"contentBlockIndex": 0, "start": {"toolUse": {"toolUseId": "t1", "name": "ipython"}}},
    ),
    frame("contentBlockDelta", {"contentBlockIndex": 0, "delta": {"toolUse": {"input": '{"code": "1"}'}}}),
    frame("contentBlockStop", {"contentBlockIndex": 0}),
    frame("messageStop", {"stopReason": "tool_use"}),
    frame(
        "metadata",
        {"usage": {"inputTokens": 10, "outputTokens": 5, "totalTokens": 115, "cacheReadInputTokens": 100}},
    ),
]


@pytest.fixture
def bedrock(quiet):
    pytest.importorskip("boto3")
    with Cloud() as cloud:
        cloud.answer = 200, b"".join(FRAMES)
        cloud.routes["/converse-stream"] = lambda request: cloud.calls.append(request) or cloud.answer
        cloud.env = quiet | {"AWS_REGION": "eu-west-1", "AWS_ENDPOINT_URL_BEDROCK_RUNTIME": cloud.url}
        yield cloud


async def test_bedrock_takes_the_clients_credentials_and_never_the_hosts(
    bench, bedrock, tmp_path, monkeypatch
):
    for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_BEARER_TOKEN_BEDROCK"):
        monkeypatch.setenv(name, "of-the-daemon")
    with pytest.raises(UsageError, match="no credentials"):
        await bench.open(ModelSpec(CLAUDE), bedrock.env)
    (tmp_path / ".aws").mkdir()
    (tmp_path / ".aws/credentials").write_text(
        "[work]\naws_access_key_id=PROFILED\naws_secret_access_key=fake\n"
    )
    for given, expected in [
        ({"AWS_ACCESS_KEY_ID": "FAKE", "AWS_SECRET_ACCESS_KEY": "fake"}, "Credential=FAKE/"),
        ({"AWS_PROFILE": "work"}, "Credential=PROFILED/"),
        ({"AWS_BEARER_TOKEN_BEDROCK": KEY}, f"Bearer {KEY}"),
    ]:
        provider = await bench.open(ModelSpec(CLAUDE), bedrock.env | given)
        reply = await ask(provider)
        assert expected in bedrock.calls[-1].headers["Authorization"]
    assert (codes(reply), reply.tokens, bench.notices) == (["1"], Tokens(10, 100, 5), [])
    assert provider.cost_usd(reply.tokens) > 0
    await ask(provider, "Go.", reply.message, ToolResult("t1", "out"))
    sent = json.loads(bedrock.calls[-1].body)
    assert [message["role"] for message in sent["messages"]] == ["user", "assistant", "user"]
    assert b"cachePoint" in bedrock.calls[-1].body


async def test_bedrocks_failures_are_classified_after_one_attempt(bench, bedrock):
    provider = await bench.open(ModelSpec(CLAUDE), bedrock.env | {"AWS_BEARER_TOKEN_BEDROCK": KEY})

    def refusal(status, kind, message):
        return status, {"message": message}, {"x-amzn-ErrorType": kind}

    for count, (bedrock.answer, fault) in enumerate(
        [
            (refusal(429, "ThrottlingException", "Too many tokens, please wait."), "rate_limit"),
            (refusal(400, "ValidationException", "Input is too long for requested model."), "overflow"),
            (refusal(403, "AccessDeniedException", f"{KEY} may not"), "auth"),
            (refusal(503, "ServiceUnavailableException", "Later."), "transient"),
            ((200, b"".join(FRAMES[:4])), "transient"),
            ((200, b"".join(FRAMES)[:200]), "transient"),
            (
                (200, FRAMES[0] + frame("modelStreamErrorException", {"message": "Oops"}, "exception")),
                "transient",
            ),
        ],
        1,
    ):
        with pytest.raises(ProviderError) as raised:
            await ask(provider)
        assert (raised.value.fault, len(bedrock.calls)) == (fault, count), raised.value
        assert KEY not in str(raised.value)


@pytest.mark.parametrize(
    ("name", "protocol", "path", "ending"),
    [
        (
            "gemini-3.8-flash",
            "gemini",
            "/v1beta/models/m:streamGenerateContent",
            "google/models/gemini-3.8-flash:stream",
        ),
        ("claude-opus-5-5", "anthropic", "/v1/messages", "anthropic/models/claude-opus-5-5:streamRawPredict"),
    ],
)
@pytest.mark.filterwarnings("ignore:The load_credentials_from_file method")
async def test_vertex_renews_its_token(bench, quiet, tmp_path, name, protocol, path, ending):
    from cryptography.hazmat.primitives import serialization as s
    from cryptography.hazmat.primitives.asymmetric import rsa

    key = rsa.generate_private_key(65537, 2048).private_bytes(
        s.Encoding.PEM, s.PrivateFormat.PKCS8, s.NoEncryption()
    )
    with Cloud(bench.serve(lambda seen: cell("1"), protocol), path) as cloud:
        account = {"type": "service_account", "project_id": "p", "client_email": "fake@example.invalid"}
        file = tmp_path / "account.json"
        env = quiet | {
            "GOOGLE_CLOUD_PROJECT": "p",
            "VERTEX_BASE_URL": cloud.url,
            "GOOGLE_APPLICATION_CREDENTIALS": str(file),
        }
        with pytest.raises(UsageError, match="no usable credentials"):
            await bench.open(ModelSpec(f"vertex:{name}"), env)
        file.write_text(
            json.dumps(account | {"private_key": key.decode(), "token_uri": f"{cloud.url}/token"})
        )
        provider = await bench.open(ModelSpec(f"vertex:{name}"), env)
        first = await ask(provider)
        assert f"/projects/p/locations/global/publishers/{ending}" in cloud.calls[0].path
        cloud.valid.clear()
        assert codes(
            await ask(provider, "Go.", first.message, ToolResult(first.message.calls[0].id, "out"))
        ) == ["1"]
        assert (cloud.issued, bench.notices) == (2, []) and provider.cost_usd(first.tokens) > 0
        cloud.valid.clear()
        cloud.routes["/token"] = lambda request: (400, {"error": "invalid_grant"})
        with pytest.raises(ProviderError) as raised:
            await ask(provider)
        assert raised.value.fault == "auth"


async def test_azure_with_a_key(bench, quiet):
    with Cloud(bench.serve([cell("1")], "responses"), "/v1/responses") as cloud:
        cloud.valid.add(KEY)
        env = {"AZURE_OPENAI_ENDPOINT": f"{cloud.url}/", "AZURE_OPENAI_API_KEY": KEY}
        provider = await bench.open(ModelSpec("azure:gpt-6.2-sol"), env)
        assert codes(await ask(provider)) == ["1"] and provider.cost_usd(Tokens(1, 0, 1)) > 0
        assert cloud.calls[0].path == "/openai/v1/responses"


@pytest.mark.parametrize(
    ("name", "env", "absent", "advice"),
    [
        ("bedrock:m", {}, "boto3", r"banyan-agent\[bedrock\]"),
        ("vertex:m", {}, "requests", r"banyan-agent\[vertex\]"),
        (
            "azure:m",
            {"AZURE_OPENAI_ENDPOINT": "http://127.0.0.1:1"},
            "azure.identity",
            r"banyan-agent\[azure\]",
        ),
        ("azure:m", {}, "nothing", "AZURE_OPENAI_ENDPOINT"),
        ("vertex:m", {}, "nothing", "GOOGLE_CLOUD_PROJECT"),
        ("chatgpt:m", {}, "nothing", "banyan login chatgpt"),
    ],
)
async def test_what_is_missing_is_named(bench, quiet, monkeypatch, name, env, absent, advice):
    monkeypatch.setitem(sys.modules, absent, None)
    with pytest.raises(UsageError, match=advice):
        await bench.open(ModelSpec(name), env)
