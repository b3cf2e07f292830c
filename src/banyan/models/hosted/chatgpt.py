"""Sign in with ChatGPT, by pydantic-ai's flow, in which each user's sign-in registers a client of its own.

A refresh token works once. So every process renews under a lock on the one file that they share, and a
renewal is never cancelled between spending the old token and saving the new one.
"""

import asyncio
import dataclasses
import socket
import uuid
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path

import httpx2
import jwt
import msgspec
from filelock import FileLock
from pydantic_ai.exceptions import UserError
from pydantic_ai.providers import openai_chatgpt as library
from pydantic_ai.providers.openai_chatgpt import OpenAIChatGPTCredentials as Credentials

from banyan.core.errors import ProviderError, UsageError
from banyan.core.text import one_line
from banyan.guest.disk import write_atomically
from banyan.models.hosted.bearer import Bearer, Token
from banyan.network.endpoint import Endpoint
from banyan.network.http import HttpClient, read_body

_AGAIN = "Sign in again with: banyan login chatgpt"
_PATIENCE_S = 30
_TOKEN_URL = "https://auth.openai.com/api/accounts/oauth/token"
_RESOURCE = "https://api.openai.com/v1"


class _Renewal(msgspec.Struct):
    """A field that the server leaves out stays as it was."""

    access_token: str
    refresh_token: str
    id_token: str | None = None
    scope: str | None = None


async def sign_in(path: Path, show_url: Callable[[str], object], port: int) -> None:
    """Listens on `port` of loopback, or on any if that is taken. Raises UsageError."""
    earlier, installation = _read(path), path.with_name("installation")
    if not installation.exists():
        write_atomically(installation, uuid.uuid4().urn.encode())
    try:
        flow = library.OpenAIChatGPTOAuthFlow(
            app_name="Banyan",
            host_id=installation.read_text().strip() or None,
            client_id=earlier.client_id if earlier else None,
            id_token_hint=earlier.id_token if earlier else None,
            redirect_uri=f"http://127.0.0.1:{_free(port)}/auth/callback",
        )
        declined = earlier and not earlier.plan_usage_granted
        show_url(flow.authorization_url(extra_params={"prompt": "consent"} if declined else None))
        credentials = await flow.exchange_code_from_callback()
    except (UserError, library.CredentialsRefreshError, httpx2.HTTPError, OSError) as error:
        other = " To use another account, first run: banyan logout chatgpt" if earlier else ""
        raise UsageError(f"The sign-in failed: {str(error).rstrip('.') or repr(error)}.{other}") from None

    def keep() -> None:
        with FileLock(path.with_suffix(".lock")):
            _write(path, credentials)

    await asyncio.to_thread(keep)
    if not credentials.plan_usage_granted:
        raise UsageError(f"You signed in, but did not let Banyan use your plan. {_AGAIN}")


def _free(port: int) -> int:
    try:
        listener = socket.create_server(("127.0.0.1", port))
    except OSError:
        listener = socket.create_server(("127.0.0.1", 0))
    with listener:
        return int(listener.getsockname()[1])


class PlanBearer(Bearer):
    def __init__(self, path: Path, env: Mapping[str, str]) -> None:
        super().__init__()
        self._path, self._env = path, env
        self._unsaved: tuple[Credentials, Credentials] | None = None
        """What the file still holds, and what replaces it, after a write that failed."""
        if not (credentials := _read(path)):
            raise UsageError(f"The ChatGPT sign-in in {path} is missing or damaged. {_AGAIN}")
        self.account = credentials.client_id

    async def token(self, refused: str | None = None) -> str:
        if not self._path.exists():
            raise ProviderError("auth", f"You logged out of ChatGPT. {_AGAIN}")
        if self._unsaved:
            self._token = Token(self._token.value, 0)  # So that saving is tried again.
        return await super().token(refused)

    def _renew(self, refused: str | None) -> Token:
        with FileLock(self._path.with_suffix(".lock")):
            stored = _read(self._path)
            if not (stored and stored.plan_usage_granted):
                raise ProviderError("auth", f"Banyan may not use your ChatGPT plan. {_AGAIN}")
            newest = self._unsaved[1] if self._unsaved and self._unsaved[0] == stored else stored
            if not _token(newest).is_fresh(refused):
                newest = asyncio.run(self._refresh(newest))
            self._unsaved = (stored, newest)
            with suppress(OSError):
                if newest != stored and self._path.exists():
                    _write(self._path, newest)
                self._unsaved = None
        return _token(newest)

    async def _refresh(self, credentials: Credentials) -> Credentials:
        """pydantic-ai renews only inside a request of its own, where nothing could hold our lock."""
        form = {
            "grant_type": "refresh_token",
            "refresh_token": credentials.refresh_token,
            "client_id": credentials.client_id,
            "resource": _RESOURCE,
        }
        failed = "The ChatGPT sign-in could not be renewed"
        try:
            async with (
                HttpClient(Endpoint.site_of(_TOKEN_URL, self._env)) as http,
                asyncio.timeout(_PATIENCE_S),
                http.request("POST", _TOKEN_URL, {"Accept": "application/json"}, data=form) as response,
            ):
                status, body = response.status, await read_body(response)
            if status == 200:
                renewal = msgspec.structs.asdict(msgspec.json.decode(body, type=_Renewal))
                return dataclasses.replace(credentials, **{k: v for k, v in renewal.items() if v is not None})
        except (OSError, ValueError) as error:
            raise ProviderError("transient", f"{failed}: {str(error) or 'no answer came in time'}") from None
        said = one_line(body.decode(errors="replace").replace(credentials.refresh_token, "[key]"), 300)
        if status in (400, 401, 403):
            raise ProviderError("auth", f"The ChatGPT sign-in has ended. {_AGAIN} (HTTP {status}: {said})")
        raise ProviderError("transient", f"{failed}: HTTP {status}: {said}")


def _token(credentials: Credentials) -> Token:
    """Its own claim only says when to renew it, so the signature is not checked."""
    try:
        expiry = jwt.decode(credentials.access_token, options={"verify_signature": False}).get("exp")
    except jwt.InvalidTokenError:
        expiry = None
    return Token(credentials.access_token, expiry if isinstance(expiry, int | float) else float("inf"))


def _read(path: Path) -> Credentials | None:
    try:
        return msgspec.json.decode(path.read_bytes(), type=Credentials)
    except (OSError, ValueError):
        return None


def _write(path: Path, credentials: Credentials) -> None:
    write_atomically(path, msgspec.json.encode(credentials))
