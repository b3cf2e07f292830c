"""Access tokens that expire during a run: Google's and Microsoft's, and the shape that ChatGPT's shares."""

import asyncio
import time
from abc import ABC, abstractmethod
from collections.abc import Mapping
from datetime import UTC
from pathlib import Path
from typing import Any, NamedTuple

from banyan.core.errors import ProviderError, UsageError
from banyan.core.tasks import detach
from banyan.models.failures import library_failure
from banyan.network.endpoint import Endpoint

MARGIN_S = 300
_PATIENCE_S = 30


class Token(NamedTuple):
    value: str
    expires_at: float

    def is_fresh(self, refused: str | None) -> bool:
        return self.value != refused and time.time() < self.expires_at - MARGIN_S


class Bearer(ABC):
    """One token for all calls in flight, renewed shortly before it expires or when a server refuses it."""

    def __init__(self) -> None:
        self._token = Token("", 0)
        self._renewing: asyncio.Task[Token] | None = None

    async def token(self, refused: str | None = None) -> str:
        """Raises ProviderError."""
        if self._token.is_fresh(refused):
            return self._token.value
        if self._renewing is None or self._renewing.done():
            self._renewing = detach(asyncio.to_thread(self._renew, refused))
        try:
            self._token = await asyncio.shield(self._renewing)
        except ProviderError:
            if refused or time.time() >= self._token.expires_at:
                raise
        return self._token.value

    @abstractmethod
    def _renew(self, refused: str | None) -> Token:
        """Runs to its end in a thread, even if the call that needed it is cancelled. Raises ProviderError."""


class GoogleBearer(Bearer):
    def __init__(self, env: Mapping[str, str]) -> None:
        import google.auth
        from google.auth.exceptions import GoogleAuthError

        super().__init__()
        self._env = env
        scopes = ["https://www.googleapis.com/auth/cloud-platform"]
        gcloud = Path(env.get("CLOUDSDK_CONFIG") or Path(env.get("HOME", ""), ".config", "gcloud"))
        usual = gcloud / "application_default_credentials.json"
        given = env.get("GOOGLE_APPLICATION_CREDENTIALS")
        file = Path(env.get("PWD", ""), given) if given else usual if usual.is_file() else None
        library: Any = google.auth
        try:
            found = library.load_credentials_from_file(file, scopes) if file else library.default(scopes)
        except (GoogleAuthError, OSError, ValueError) as error:
            raise UsageError(
                "Vertex has no usable credentials. Run `gcloud auth application-default login`, or set "
                f"GOOGLE_APPLICATION_CREDENTIALS. ({error.args[0]})"
            ) from None
        self._credentials = found[0]

    def _renew(self, refused: str | None) -> Token:
        import requests
        from google.auth.exceptions import GoogleAuthError, TransportError
        from google.auth.transport.requests import Request

        route = Endpoint.site_of("https://oauth2.googleapis.com", self._env)
        with requests.Session() as session:
            session.trust_env = False
            session.proxies = _proxies(route)
            session.verify = route.ca_file or route.ca_folder or True
            try:
                self._credentials.refresh(Request(session))
            except GoogleAuthError as error:
                may_pass = isinstance(error, TransportError) or error.retryable
                raise library_failure("transient" if may_pass else "auth", error, None) from None
        expiry = self._credentials.expiry
        return Token(
            self._credentials.token, expiry.replace(tzinfo=UTC).timestamp() if expiry else float("inf")
        )


class AzureBearer(Bearer):
    def __init__(self, env: Mapping[str, str]) -> None:
        from azure.identity import ClientSecretCredential, DefaultAzureCredential

        super().__init__()
        principal = [env.get(f"AZURE_{name}") for name in ("TENANT_ID", "CLIENT_ID", "CLIENT_SECRET")]
        self._secret = principal[2]
        authority = env.get("AZURE_AUTHORITY_HOST") or "login.microsoftonline.com"
        route = Endpoint.site_of(f"https://{authority.removeprefix('https://')}", env)
        options: dict[str, Any] = {
            "authority": authority,
            "use_env_settings": False,
            "proxies": _proxies(route),
            "disable_instance_discovery": True,
            "connection_verify": route.ca_file or route.ca_folder or True,
            "connection_timeout": _PATIENCE_S,
            "retry_total": 0,
        }
        try:
            self._credential = (
                ClientSecretCredential(*principal, **options)
                if all(principal)
                else DefaultAzureCredential(exclude_environment_credential=True, **options)
            )
        except ValueError as error:
            raise UsageError(f"Azure's settings cannot be used: {error}") from None

    def _renew(self, refused: str | None) -> Token:
        from azure.core.exceptions import AzureError, ServiceRequestError, ServiceResponseError

        try:
            token = self._credential.get_token("https://cognitiveservices.azure.com/.default")
        except AzureError as error:
            causes = (error, error.__cause__)
            may_pass = any(isinstance(each, ServiceRequestError | ServiceResponseError) for each in causes)
            raise library_failure("transient" if may_pass else "auth", error, self._secret) from None
        return Token(token.token, token.expires_on)


def _proxies(route: Endpoint) -> dict[str, str]:
    """As `requests` takes them. A machine's own identity comes over plain HTTP, and never through a proxy."""
    return {"https": route.proxy_url} if route.proxy_url else {}
