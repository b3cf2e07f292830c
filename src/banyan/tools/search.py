"""Web search, through whichever provider the environment names."""

import asyncio
import json
import re
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple
from urllib.parse import urljoin, urlsplit

from banyan.core.errors import BanyanError, UsageError
from banyan.core.text import one_line
from banyan.network.endpoint import Endpoint
from banyan.network.http import HttpClient, read_body

_NONE_SET = (
    "No web search is set up. The user can set SERPER_API_KEY, BRAVE_API_KEY or SEARXNG_URL before a run."
)
_MOST_BRAVE_RESULTS = 20
_TRIES = 3
_MARKUP = re.compile(r"</?(?:strong|b|em)>")


class _SearchApi(NamedTuple):
    name: str
    url: str
    key: str
    request: dict[str, Any]
    hits: Callable[[Any], list[tuple[Any, Any, Any]]]
    """The title, address and extract of each result in a reply."""
    refused: str
    """What to do about 401 or 403."""


async def search(query: str, count: int, timeout_s: float, env: Mapping[str, str]) -> str:
    """Numbered results, for a model to read."""
    api = _chosen_api(query, count, env)
    if not (api.key.isascii() and api.key.isprintable()):
        raise UsageError(f"The key for {api.name} holds a character that no key has. Copy it again.")
    try:
        async with HttpClient(Endpoint.site_of(api.url, env)) as http, asyncio.timeout(timeout_s):
            body = await _ask(http, api)
    except TimeoutError:
        raise TimeoutError(f"{api.name} did not answer within {timeout_s:g} s.") from None
    except OSError as error:
        raise BanyanError(f"{api.name} cannot be reached: {error}") from None
    try:
        hits = api.hits(json.loads(body))[:count]
    except (ValueError, TypeError, AttributeError, KeyError):
        raise BanyanError(f"The reply of {api.name} holds no search results. Check its URL.") from None
    entries = (
        "\n".join(
            filter(None, (f"{number}. {_plain(title)}", one_line(str(url or ""), 2000), _plain(extract)))
        )
        for number, (title, url, extract) in enumerate(hits, 1)
    )
    return "\n\n".join(entries) or f"No results for {query!r}."


async def _ask(http: HttpClient, api: _SearchApi) -> bytes:
    """Tries again when refused for haste: children search at once, and a plan may allow one request a second."""
    for tries in range(1, _TRIES + 1):
        async with http.request(url=api.url, **api.request) as response:
            body = await read_body(response)
        if response.status not in (429, 502, 503) or tries == _TRIES:
            break
        wait = response.headers.get("retry-after", "")
        await asyncio.sleep(int(wait) if wait.isdecimal() else tries)
    if response.status < 300:
        return body
    said = body.decode(errors="replace")
    if response.status < 400 and "location" in response.headers:
        moved = urlsplit(urljoin(api.url, response.headers["location"]))
        address = f"{moved.scheme}://{moved.netloc.rpartition('@')[2]}{moved.path}"
        advice = f"It has moved to {address}. The user can set that address."
    elif response.status in (401, 403):
        advice = api.refused
    else:
        advice = one_line(said.replace(api.key, "[redacted]") if api.key else said, 300)
    raise BanyanError(f"{api.name} answered with HTTP {response.status}. {advice}".strip())


def _chosen_api(query: str, count: int, env: Mapping[str, str]) -> _SearchApi:
    def setting(name: str, default: str = "") -> str:
        return env.get(name, "").strip().rstrip("/") or default

    request: dict[str, Any]
    if url := setting("SEARXNG_URL"):
        request = {"method": "GET", "params": {"q": query, "format": "json"}}
        advice = "Its settings.yml must list json under search.formats."
        return _SearchApi("SearXNG", f"{url.removesuffix('/search')}/search", "", request, _searxng, advice)
    if key := env.get("SERPER_API_KEY", "").strip():
        url = setting("SERPER_BASE_URL", "https://google.serper.dev")
        request = {"method": "POST", "headers": {"X-API-KEY": key}, "json": {"q": query, "num": count}}
        return _SearchApi("Serper", f"{url}/search", key, request, _serper, "Check SERPER_API_KEY.")
    if key := (env.get("BRAVE_API_KEY") or env.get("BRAVE_SEARCH_API_KEY", "")).strip():
        url = setting("BRAVE_BASE_URL", "https://api.search.brave.com")
        request = {
            "method": "GET",
            "headers": {"X-Subscription-Token": key, "Accept": "application/json"},
            "params": {"q": query, "count": min(count, _MOST_BRAVE_RESULTS)},
        }
        return _SearchApi("Brave", f"{url}/res/v1/web/search", key, request, _brave, "Check BRAVE_API_KEY.")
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
    import html

    return html.unescape(_MARKUP.sub("", text or ""))


def _plain(text: object) -> str:
    return one_line(str(text or ""), 1000)
