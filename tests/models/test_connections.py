"""Pooling, TLS and proxies."""

import asyncio
import datetime
import ipaddress
import ssl
from dataclasses import replace
from urllib.parse import urlsplit

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from banyan.core.errors import ProviderError
from banyan.models.chat.client import open_chat
from banyan.models.endpoint import Endpoint
from banyan.models.provider import ModelSpec
from support.model_server import ModelServer, reply
from support.providers import ask


@pytest.fixture
def certificate(tmp_path):
    """A server's TLS context, and the file that makes a client trust it."""
    key = ec.generate_private_key(ec.SECP256R1())
    name = x509.Name.from_rfc4514_string("CN=test")
    now, day = datetime.datetime.now(datetime.UTC), datetime.timedelta(days=1)
    signed = (
        x509.CertificateBuilder(name, name, key.public_key(), 1, now - day, now + day)
        .add_extension(
            x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address("127.0.0.1"))]), False
        )
        .sign(key, hashes.SHA256())
    )
    pem, file = serialization.Encoding.PEM, tmp_path / "server.pem"
    private = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    file.write_bytes(private + signed.public_bytes(pem))
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(file)
    return context, str(file)


async def test_a_connection_that_went_stale_is_replaced_unnoticed(bench):
    server, provider = await bench.pair([reply("one"), reply("two")])
    await ask(provider)
    server.drop_connections()  # this loop has not run since, so the pool has not seen it
    assert (await ask(provider)).message.text == "two"
    assert (server.connections, len(server.requests)) == (2, 2)


async def test_hundreds_of_calls_run_at_once_and_each_gets_its_own_reply(bench):
    everyone = asyncio.Barrier(200)

    async def script(seen):
        await everyone.wait()
        return reply(seen.last)

    server, provider = await bench.pair(script)
    for _ in range(2):
        answers = await asyncio.gather(*(ask(provider, f"n{n}") for n in range(200)))
        assert [answer.message.text for answer in answers] == [f"n{n}" for n in range(200)]
    assert (server.max_in_flight, server.connections) == (200, 200)


@pytest.mark.parametrize(("route", "protocol"), [("server", "chat"), ("anthropic", "anthropic")])
async def test_a_server_that_has_gone_is_transient(bench, route, protocol):
    with ModelServer([], protocol) as server:
        provider = await bench.reach(server, route)
    with pytest.raises(ProviderError, match=r"connection to 127\.0\.0\.1") as raised:
        await ask(provider)
    assert raised.value.fault == "transient"


async def test_tls_certificates_are_checked(bench, certificate):
    context, file = certificate
    server = bench.serve([reply("secret")], tls=context)
    spec = ModelSpec("scripted", server.url)
    with pytest.raises(ProviderError, match="SSL_CERT_FILE") as raised:
        await ask(await bench.open(spec, {}))
    assert raised.value.fault == "rejected"
    assert (await ask(await bench.open(spec, {"SSL_CERT_FILE": file}))).message.text == "secret"


async def test_tls_is_tunnelled_through_a_proxy(bench, certificate):
    context, file = certificate
    server = bench.serve([reply("through")], tls=context)
    heads, closed = [], asyncio.Event()

    async def pipe(reader, writer):
        while data := await reader.read(65536):
            writer.write(data)
        writer.close()

    async def tunnel(reader, writer):
        heads.append((await reader.readuntil(b"\r\n\r\n")).decode())
        from_server, to_server = await asyncio.open_connection("127.0.0.1", urlsplit(server.url).port)
        writer.write(b"HTTP/1.1 200 Connection established\r\n\r\n")
        await asyncio.gather(pipe(reader, to_server), pipe(from_server, writer), return_exceptions=True)
        closed.set()

    async with await asyncio.start_server(tunnel, "127.0.0.1") as proxy:
        address = urlsplit(f"http://me:pw@127.0.0.1:{proxy.sockets[0].getsockname()[1]}")
        endpoint = replace(Endpoint.resolve(server.url, "the-key", {"SSL_CERT_FILE": file}), proxy=address)
        provider = await open_chat(ModelSpec(""), "scripted", endpoint, None, bench.notices.append)
        assert (await ask(provider)).message.text == "through"
        await provider.aclose()
        await closed.wait()
    [head] = heads
    assert head.startswith(f"CONNECT {urlsplit(server.url).netloc} ")
    assert "Proxy-Authorization: Basic bWU6cHc=" in head
    assert "the-key" not in head


@pytest.mark.parametrize(
    ("url", "no_proxy", "is_proxied"),
    [
        ("https://api.models.test/v1", "", True),
        ("https://api.models.test/v1", "other.test, .models.test", False),
        ("https://api.models.test/v1", "dels.test", True),
        ("https://api.models.test/v1", "*", False),
        ("http://api.models.test/v1", "", False),
        ("https://localhost:8080/v1", "", False),
    ],
)
def test_the_proxy_is_chosen_by_the_clients_environment(url, no_proxy, is_proxied):
    endpoint = Endpoint.resolve(url, None, {"HTTPS_PROXY": "proxy.test:3128", "no_proxy": no_proxy})
    assert (endpoint.proxy is not None) == is_proxied
