"""Where a model is served and how to get there, as one client's environment has it."""

import hashlib
import ipaddress
import ssl
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cache
from urllib.parse import SplitResult, urlsplit

from banyan.core.errors import UsageError


@dataclass(frozen=True, slots=True)
class Endpoint:
    url: SplitResult
    key: str | None = field(default=None, repr=False)
    proxy: SplitResult | None = field(default=None, repr=False)
    ca_file: str | None = None
    ca_folder: str | None = None

    @classmethod
    def resolve(cls, url: str, key: str | None, env: Mapping[str, str]) -> "Endpoint":
        parts = _parse(url.strip())
        if parts is None:
            raise UsageError(f"{url!r} is not a server's URL. Give one like http://localhost:8080/v1.")
        if parts.username is not None:
            raise UsageError("A server's URL cannot hold a password. Put the key in BANYAN_API_KEY.")
        parts = parts._replace(path=parts.path.rstrip("/").removesuffix("/chat/completions"), fragment="")
        certificates = env.get("SSL_CERT_FILE"), env.get("SSL_CERT_DIR")
        return cls(parts, checked_key(key), _proxy(parts, env), *certificates)

    def origin(self, model: str) -> str:
        account = hashlib.sha256((self.key or "").encode()).hexdigest()[:12]
        return f"{model} at {self.url.netloc} for {account}"

    def tls(self) -> ssl.SSLContext:
        """Slow the first time: call it off the event loop."""
        try:
            return _tls_context(self.ca_file or None, self.ca_folder or None)
        except OSError as error:
            raise UsageError(f"Could not read SSL_CERT_FILE or SSL_CERT_DIR: {error}") from error


def checked_key(key: str | None) -> str | None:
    key = (key or "").strip()
    if not (key.isascii() and key.isprintable()):
        raise UsageError("The API key holds a character that no key has. Copy it again.")
    return key or None


def port_of(url: SplitResult) -> int:
    return url.port or (443 if url.scheme == "https" else 80)


def is_loopback(url: SplitResult) -> bool:
    try:
        return ipaddress.ip_address(url.hostname or "").is_loopback
    except ValueError:
        return url.hostname == "localhost"


def _parse(url: str) -> SplitResult | None:
    try:
        parts = urlsplit(url)
        port_of(parts)
        (parts.hostname or "").encode("idna")
    except ValueError:
        return None
    plain = url.isascii() and url.isprintable() and " " not in url
    return parts if plain and parts.scheme in ("http", "https") and parts.hostname else None


def _proxy(url: SplitResult, env: Mapping[str, str]) -> SplitResult | None:
    def setting(name: str) -> str:
        return env.get(name) or env.get(name.upper()) or ""

    address = setting(f"{url.scheme}_proxy") or setting("all_proxy")
    if not address or is_loopback(url):
        return None
    for exempt in setting("no_proxy").lower().replace(",", " ").split():
        suffix = "." + exempt.lstrip("*.")
        if exempt == "*" or f".{url.hostname}".endswith(suffix) or f".{url.netloc}".endswith(suffix):
            return None
    proxy = _parse(address if "://" in address else f"http://{address}")
    if proxy is None or proxy.scheme != "http":
        raise UsageError(
            f"Only http:// proxies are supported. Change {url.scheme.upper()}_PROXY, "
            f"or add {url.hostname} to NO_PROXY."
        )
    return proxy


@cache
def _tls_context(ca_file: str | None, ca_folder: str | None) -> ssl.SSLContext:
    context = ssl.create_default_context(cafile=ca_file, capath=ca_folder)
    if not (ca_file or ca_folder):
        import certifi  # some builds of Python see no system certificates

        context.load_verify_locations(certifi.where())
    return context
