"""The real azure-identity, against a stand-in for Microsoft Entra on loopback."""

import ipaddress
import ssl
from datetime import UTC, datetime, timedelta

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives import serialization as s
from cryptography.hazmat.primitives.asymmetric import ec

from banyan.core.errors import ProviderError
from banyan.models.provider import ModelSpec
from support.cloud import Cloud, stay_on_loopback
from support.model_server import cell
from support.providers import Bench, ask, codes


def self_signed(path):
    key, name, now = (
        ec.generate_private_key(ec.SECP256R1()),
        x509.Name.from_rfc4514_string("CN=entra"),
        datetime.now(UTC),
    )
    builder = x509.CertificateBuilder(name, name, key.public_key(), 1, now - timedelta(1), now + timedelta(1))
    loopback = x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address("127.0.0.1"))])
    certificate = builder.add_extension(loopback, False).sign(key, hashes.SHA256())
    path.write_bytes(
        certificate.public_bytes(s.Encoding.PEM)
        + key.private_bytes(s.Encoding.PEM, s.PrivateFormat.PKCS8, s.NoEncryption())
    )
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(path)
    return tls


async def test_a_service_principal_signs_in_and_renews(tmp_path, monkeypatch):
    quiet = stay_on_loopback(monkeypatch, tmp_path)
    async with Bench() as bench:
        model = bench.serve(lambda seen: cell("1"), "responses")
        cloud = bench.enter_context(Cloud(model, "/v1/responses", self_signed(tmp_path / "tls.pem")))
        addresses = {"token_endpoint": "token", "authorization_endpoint": "authorize", "issuer": "v2.0"}
        configuration = {name: f"{cloud.url}/tenant/{end}" for name, end in addresses.items()}
        cloud.routes["/openid-configuration"] = lambda request: (200, configuration)
        env = quiet | {
            "AZURE_OPENAI_ENDPOINT": cloud.url,
            "AZURE_AUTHORITY_HOST": cloud.url,
            "AZURE_TENANT_ID": "tenant",
            "AZURE_CLIENT_ID": "client",
            "AZURE_CLIENT_SECRET": "a-fake-secret",
            "SSL_CERT_FILE": str(tmp_path / "tls.pem"),
        }
        provider = await bench.open(ModelSpec("azure:gpt-6.2-sol"), env)
        cloud.lifetime_s = 1
        await ask(provider)
        cloud.lifetime_s = 3600
        assert [codes(await ask(provider)) for _ in range(2)] == [["1"], ["1"]]
        assert cloud.issued == 2

        cloud.routes["/token"] = lambda request: (
            401,
            {"error": "invalid_client", "error_description": "Bad secret"},
        )
        with pytest.raises(ProviderError, match="Bad secret") as raised:
            await ask(await bench.open(ModelSpec("azure:gpt-6.2-sol"), env))
        assert raised.value.fault == "auth"
