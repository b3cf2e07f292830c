"""`banyan login`, `logout` and `models`."""

import asyncio
import getpass
import os
import signal
import sys
import webbrowser

import click

from banyan.api import accounts
from banyan.api.client import origin
from banyan.cli import base
from banyan.cli.base import ValidText, advise, command, json_option, say, show, show_json, table
from banyan.core.errors import UsageError
from banyan.guest.text import NotTextError, decode

_NO_KEY_IN_ARGUMENTS = (
    "A key cannot be an argument, since other users and your shell's history would see it. "
    "Run `banyan login PROVIDER` and paste it, or pipe it in."
)


@command()
@click.argument("words", metavar="[PROVIDER]", nargs=-1, type=ValidText())
@click.option("--api-key", "--key", "key", hidden=True)
@click.option("--no-browser", is_flag=True, help="For chatgpt: only print the address to open.")
async def login(words: tuple[str, ...], key: str | None, no_browser: bool) -> None:
    """Store a provider's key, or with `chatgpt` sign in to a ChatGPT plan.

    The key is asked for, or read from standard input. `server` is the key for --base-url, and `serper` and
    `brave` are for web search. With no PROVIDER, list them all and say which have a key.
    """
    if key is not None or len(words) > 1:
        raise UsageError(_NO_KEY_IN_ARGUMENTS)
    home = base.home()
    if not words:
        return _show_accounts()
    variable = accounts.variable_of(words[0])
    if variable == accounts.variable_of(accounts.PLAN):
        await accounts.sign_in(home, lambda url: _offer(url, opens=not no_browser))
        return say(f"Signed in. Use the plan with: --model {accounts.PLAN_MODEL}")
    accounts.save_key(home, words[0], _read_key(words[0]))
    say(f"The key is stored in {home.keys}.")
    if overriding := accounts.variables_in_use(words[0], os.environ):
        say(f"{overriding[0]} is set in your environment, and that comes first.")
    return None


def _read_key(provider: str) -> str:
    if sys.stdin.isatty():
        signal.signal(signal.SIGINT, signal.default_int_handler)
        return getpass.getpass(f"Paste the key for {provider} (it is not shown): ")
    try:
        return decode(sys.stdin.buffer.read()).text
    except NotTextError:
        raise UsageError("What came on standard input is not text.") from None


def _offer(url: str, *, opens: bool) -> None:
    say(
        f"Open this address, and approve:\n\n{url}\n\n"
        "If the browser is on another machine, it ends at an address on 127.0.0.1 that does not load. "
        "Fetch that address on this machine, with curl."
    )
    if opens and sys.stderr.isatty():
        asyncio.get_running_loop().run_in_executor(None, webbrowser.open, url)


def _show_accounts() -> None:
    sources = accounts.key_sources(base.home(), os.environ)
    show(table([("provider", "key"), *((name, ", ".join(found) or "-") for name, found in sources.items())]))
    advise("\nTo add one: banyan login PROVIDER")


@command()
@click.argument("provider", required=False, type=ValidText())
@click.option("--all", "everything", is_flag=True, help="Remove every stored key and sign-in.")
async def logout(provider: str | None, everything: bool) -> None:
    """Remove a stored key or sign-in. Sessions that were started with a key keep it."""
    home = base.home()
    stored = accounts.stored(home)
    if provider is None and not everything and len(stored) > 1:
        raise UsageError(f"Name one of {', '.join(stored)}, or pass --all.")
    removed = [name for name in ([provider] if provider else stored) if accounts.forget(home, name)]
    say(f"Removed: {', '.join(removed)}." if removed else "Nothing of that kind was stored.")


@command()
@click.argument("search", nargs=-1, type=ValidText())
@click.option("--base-url", metavar="URL", type=ValidText(), help="Also list what this server offers.")
@json_option
async def models(search: tuple[str, ...], base_url: str | None, as_json: bool) -> None:
    """List the models that you can use, with their windows and prices.

    With SEARCH, only those whose names hold every word. * marks the default.
    """
    from banyan.api.settings import chosen, model_in_use

    home, here = base.home(), origin()
    settings, warnings = chosen(home, here, {})
    server = base_url or settings.base_url
    found = await accounts.usable_models(home, here.env, server, None if base_url else warnings.append)
    default = model_in_use(settings, here.env)
    words = " ".join(search).lower().split()
    matching = [
        each for each in found if all(word in f"{each.selector} {each.name}".lower() for word in words)
    ]
    if as_json:
        show_json(matching)
    else:
        rows = [
            (
                f"{each.selector} *" if each.selector == default else each.selector,
                f"{each.context_window:,}" if each.context_window else "unknown",
                *(_price(each.provider, price) for price in (each.input_price, each.output_price)),
                each.base_url or "",
            )
            for each in matching
        ]
        head = ("model", "window", "$/M in", "$/M out", "server" if any(row[-1] for row in rows) else "")
        show(table([head, *rows], right=(1, 2, 3)))
        if len(found) == 1 and not server:
            warnings.append("\nFor more, run `banyan login`, or give a server with --base-url.")
    for warning in warnings:
        advise(warning)


def _price(provider: str, dollars: float | None) -> str:
    if dollars is None:
        return "plan" if provider == accounts.PLAN else "unknown"
    return f"{dollars:.3f}".removesuffix("0")
