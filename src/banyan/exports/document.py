"""The frame of every page: one file, whose script draws the data as text and may load nothing."""

import base64
import hashlib
import html
from importlib.resources import files

import msgspec

from banyan.core.display import harmless
from banyan.core.text import one_line
from banyan.core.version import VERSION


def document(title: str, script: str, data: object) -> bytes:
    """`script` names the file of `assets` that draws `data`."""
    assets = files("banyan.exports") / "assets"
    style = (assets / "page.css").read_text(encoding="utf-8")
    code = "".join((assets / name).read_text(encoding="utf-8") for name in ("dom.js", "chart.js", script))
    policy = (
        f"default-src 'none'; script-src {_digest(code)}; style-src {_digest(style)}; img-src data:; "
        "base-uri 'none'; form-action 'none'; require-trusted-types-for 'script'"
    )
    # With no "<" in it, nothing in the data can end its element.
    payload = msgspec.json.encode(_harmless(msgspec.to_builtins(data))).decode().replace("<", "\\u003c")
    return f"""<!doctype html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="{policy}">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta name="color-scheme" content="light dark">
<meta name="referrer" content="no-referrer">
<title>{html.escape(harmless(one_line(title, 100)))} · Banyan</title>
<link rel="icon" href="data:,">
<style>{style}</style>
</head>
<body>
<main><noscript>This page needs JavaScript. It uses no network.</noscript></main>
<footer>Banyan {VERSION}</footer>
<script type="application/json" id="data">{payload}</script>
<script>{code}</script>
</body>
</html>
""".encode()


def _harmless(value: object) -> object:
    """The marks that reorder text deceive on a page as they do in a terminal."""
    if isinstance(value, dict):
        return {_harmless(key): _harmless(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_harmless(item) for item in value]
    return harmless(value) if isinstance(value, str) else value


def _digest(source: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(source.encode()).digest()).decode()}'"
