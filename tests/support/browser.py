"""Headless Chromium, for pages that must work alone."""

import os
import shutil
from contextlib import asynccontextmanager

import pytest

from support.lab import PATIENCE_S

HOSTILE = (
    "</script><script>window.broken = 1</script></title><!--<script>"
    "<img src=x onerror='window.broken = 1'>\"'><b id=injected>&amp; \u2028 \u202e \x1b[2J ${1} __proto__"
)
_QUIET = (
    *("--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"),
    *("--disable-background-networking", "--disable-component-update"),
)


@asynccontextmanager
async def opened(path, **options):
    """The page at `path`. On leaving, it must have raised no error, asked for nothing and run no data."""
    from playwright.async_api import async_playwright

    names = ("chromium", "chromium-browser", "google-chrome")
    chromium = next(filter(None, map(shutil.which, names)), None)
    if not chromium:
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)("There is no chromium on PATH.")
    async with async_playwright() as playwright:
        browser = await playwright.chromium.launch(executable_path=chromium, args=_QUIET)
        try:
            page, problems = await browser.new_page(offline=True, **options), []
            page.set_default_timeout(PATIENCE_S * 1000)
            page.on("pageerror", lambda error: problems.append(error))
            page.on("console", lambda message: message.type == "error" and problems.append(message.text))
            page.on(
                "request", lambda request: request.is_navigation_request() or problems.append(request.url)
            )
            await page.goto(path.as_uri())
            assert problems == []
            yield page
            assert problems == []
            assert await page.evaluate("window.broken ?? document.getElementById('injected')") is None
        finally:
            await browser.close()
