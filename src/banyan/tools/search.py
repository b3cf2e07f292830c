"""Web search, through whichever provider the environment names."""

import asyncio
import html
import re
from collections.abc import Awaitable, Callable, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

from banyan.core.errors import BanyanError, UsageError
from banyan.core.text import one_line

if TYPE_CHECKING:
    import httpx2

_NONE_SET = (
    "No web search is set up. The user can set SERPER_API_KEY, BRAVE_API_KEY or SEARXNG_URL before a run."
)
_MOST_BRAVE_RESULTS = 20
_TRIES = 3
_MARKUP = re.compile(r"</?(?:strong|b|em)>")


class _Provider(NamedTuple):
    name: str
    url: str
    key: str
    request: dict[str, Any]
    hits: Callable[[Any], list[tuple[Any, Any, Any]]]
    """The title, address and extract of each result in a reply."""
    refused: str
    """What to do about 401 or 403."""


async def search(
    query: str,
    count: int,
    timeout_s: float,
    env: Mapping[str, str],
    open_http: Callable[[str], Awaitable["httpx2.AsyncClient"]],
) -> str:
    """Numbered results, for a model to read."""
    provider = _provider(query, count, env)
    if not (provider.key.isascii() and provider.key.isprintable()):
        raise UsageError(f"The key for {provider.name} holds a character that no key has. Copy it again.")
    http = await open_http(provider.url)
    try:
        async with http, asyncio.timeout(timeout_s):
            response = await _send(http, provider)
    except TimeoutError:
        raise TimeoutError(f"{provider.name} did not answer within {timeout_s:g} s.") from None
    if not response.is_success:
        said = response.text.replace(provider.key, "[redacted]") if provider.key else response.text
        advice = provider.refused if response.status_code in (401, 403) else one_line(said, 300)
        if response.next_request:  # It is not followed, since the key would go along.
            moved = response.next_request.url.copy_with(query=None, userinfo=b"")
            advice = f"It has moved to {moved}. The user can set that address."
        raise BanyanError(f"{provider.name} answered with HTTP {response.status_code}. {advice}".strip())
    try:
        hits = provider.hits(response.json())[:count]
    except (ValueError, TypeError, AttributeError, KeyError):
        raise BanyanError(f"The reply of {provider.name} holds no search results. Check its URL.") from None
    entries = (
        "\n".join(
            filter(None, (f"{number}. {_plain(title)}", one_line(str(url or ""), 2000), _plain(extract)))
        )
        for number, (title, url, extract) in enumerate(hits, 1)
    )
    return "\n\n".join(entries) or f"No results for {query!r}."


async def _send(http: "httpx2.AsyncClient", provider: _Provider) -> "httpx2.Response":
    """Children search at once, and a plan may allow one request a second."""
    import httpx2

    for tries in range(1, _TRIES + 1):
        try:
            response = await http.request(url=provider.url, **provider.request)
        except (httpx2.RequestError, httpx2.InvalidURL) as error:
            raise BanyanError(f"{provider.name} cannot be reached: {error or type(error).__name__}") from None
        if response.status_code not in (429, 502, 503) or tries == _TRIES:
            break
        wait = response.headers.get("retry-after", "")
        await asyncio.sleep(int(wait) if wait.isdecimal() else tries)
    return response


def _provider(query: str, count: int, env: Mapping[str, str]) -> _Provider:
    def setting(name: str, default: str = "") -> str:
        return env.get(name, "").strip().rstrip("/") or default

    request: dict[str, Any]
    if url := setting("SEARXNG_URL"):
        request = {"method": "GET", "params": {"q": query, "format": "json"}}
        advice = "Its settings.yml must list json under search.formats."
        return _Provider("SearXNG", f"{url.removesuffix('/search')}/search", "", request, _searxng, advice)
    if key := env.get("SERPER_API_KEY", "").strip():
        url = setting("SERPER_BASE_URL", "https://google.serper.dev")
        request = {"method": "POST", "headers": {"X-API-KEY": key}, "json": {"q": query, "num": count}}
        return _Provider("Serper", f"{url}/search", key, request, _serper, "Check SERPER_API_KEY.")
    if key := (env.get("BRAVE_API_KEY") or env.get("BRAVE_SEARCH_API_KEY", "")).strip():
        url = setting("BRAVE_BASE_URL", "https://api.search.brave.com")
        request = {
            "method": "GET",
            "headers": {"X-Subscription-Token": key, "Accept": "application/json"},
            "params": {"q": query, "count": min(count, _MOST_BRAVE_RESULTS)},
        }
        return _Provider("Brave", f"{url}/res/v1/web/search", key, request, _brave, "Check BRAVE_API_KEY.")
    raise UsageError(_NONE_SET)


def _serper(reply: Any) -> list[tuple[Any, Any, Any]]:
    pages = [*filter(None, [reply.get("answerBox")]), *reply.get("organic", ())]
    return [
        (each.get("title"), each.get("link"), each.get("answer") or each.get("snippet")) for each in pages
    ]


def _brave(reply: Any) -> list[tuple[Any, Any, Any]]:
    pages = (reply.get("web") or {}).get("results", ())
    return [
        (_unmarked(each.get("title")), each.get("url"), _unmarked(each.get("description"))) for each in pages
    ]


def _searxng(reply: Any) -> list[tuple[Any, Any, Any]]:
    if not reply["results"] and (silent := reply.get("unresponsive_engines")):
        raise BanyanError(f"SearXNG found nothing, and these engines failed: {one_line(str(silent), 300)}")
    return [(each.get("title"), each.get("url"), each.get("content")) for each in reply["results"]]


def _unmarked(text: str | None) -> str:
    return html.unescape(_MARKUP.sub("", text or ""))


def _plain(text: object) -> str:
    return one_line(str(text or ""), 1000)
