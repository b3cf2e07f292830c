"""Sign in with ChatGPT, by pydantic-ai's flow, in which each user's sign-in registers a client of its own.

A refresh token works once. So every process renews under a lock on the one file that they share, and a
renewal is never cancelled between spending the old token and saving the new one.
"""

import asyncio
import fcntl
import os
import re
import socket
import tempfile
import uuid
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

import httpx2
import msgspec
from pydantic_ai.exceptions import UserError
from pydantic_ai.providers import openai_chatgpt as library
from pydantic_ai.providers._oauth_provider import jwt_expires_at
from pydantic_ai.providers.openai_chatgpt import OpenAIChatGPTCredentials as Credentials

from banyan.core.errors import ProviderError, UsageError
from banyan.models.endpoint import Endpoint
from banyan.models.hosted.bearer import Bearer, Token

_AGAIN = "Sign in again with: banyan login chatgpt"
_PATIENCE_S = 30


async def sign_in(path: Path, show_url: Callable[[str], object], port: int) -> None:
    """Listens on `port` of loopback, or on any if that is taken. Raises UsageError."""
    earlier, installation = _read(path), path.with_name("installation")
    if not installation.exists():
        installation.write_text(uuid.uuid4().urn)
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
        with _locked(path):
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
        with _locked(self._path):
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
        route = Endpoint.resolve(library._TOKEN_URL, None, self._env)
        proxy = route.proxy.geturl() if route.proxy else None
        try:
            async with httpx2.AsyncClient(
                verify=route.tls(), proxy=proxy, trust_env=False, timeout=_PATIENCE_S
            ) as http:
                return await library._refresh_credentials(credentials, http_client=http)
        except httpx2.HTTPError as error:
            raise ProviderError("transient", f"The ChatGPT sign-in could not be renewed: {error!r}") from None
        except library.CredentialsRefreshError as error:
            said = error.message.replace(credentials.refresh_token, "[key]")
            if re.search(r"status (400|401|403)\b", said):
                raise ProviderError("auth", f"The ChatGPT sign-in has ended. {_AGAIN} ({said})") from None
            raise ProviderError("transient", f"The ChatGPT sign-in could not be renewed: {said}") from None


def _token(credentials: Credentials) -> Token:
    expiry = jwt_expires_at(credentials.access_token)
    return Token(credentials.access_token, expiry.timestamp() if expiry else float("inf"))


@contextmanager
def _locked(path: Path) -> Iterator[None]:
    with open(path.with_suffix(".lock"), "ab") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield


def _read(path: Path) -> Credentials | None:
    try:
        return msgspec.json.decode(path.read_bytes(), type=Credentials)
    except (OSError, ValueError):
        return None


def _write(path: Path, credentials: Credentials) -> None:
    descriptor, partial = tempfile.mkstemp(dir=path.parent, prefix=path.name)
    try:
        with open(descriptor, "wb") as file:
            file.write(msgspec.json.encode(credentials))
            file.flush()
            os.fsync(file.fileno())
        os.replace(partial, path)
    finally:
        Path(partial).unlink(missing_ok=True)
