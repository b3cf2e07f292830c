"""Finding a model: the first start, `/login` and `/model`."""

import asyncio
import os
import sys
import webbrowser
from typing import Any

from banyan.api import accounts
from banyan.api.client import origin
from banyan.core.errors import UsageError
from banyan.tui import look
from banyan.tui.blocks import Card
from banyan.tui.chat import Chat
from banyan.tui.sheets import Choice, Picker, Question

_EMBEDDED = "local"
_KEPT = "It is kept in a file that only you can read."


async def choose_provider(chat: Chat, title: str = "Where should the model come from?") -> None:
    """Asks again after a failure, until a model is chosen or the person gives up."""
    home, text = chat.link.home, "Your choice is saved as the default. /login and /model change it later."
    while True:
        found = accounts.keys_found(home, chat.link.env)
        ways = [
            *(Choice(f"use {name}", f"Use {name}", "A key was found") for name in found),
            Choice("key", "Paste an API key", "Anthropic, OpenAI, Google, OpenRouter and others"),
            Choice("account", "Sign in with ChatGPT", "Use your plan, through a browser"),
            Choice("server", "Use a local server", "Ollama, llama.cpp, vLLM or LM Studio"),
            Choice(_EMBEDDED, "Use the embedded model", "No key; small and slow, for a first look"),
        ]
        if not (way := await Picker(title, ways, text).answer()):
            return
        try:
            if options := await _follow(chat, way):
                await chat.configure(**options)
                accounts.save_default(home, options["model"], options.get("base_url"))
                return chat.say(f"Model: {options['model']}. It is now your default.")
        except UsageError as error:
            text = str(error)


async def _follow(chat: Chat, way: str) -> dict[str, Any] | None:
    link, provider = chat.link, way.removeprefix("use ")
    if way == _EMBEDDED:
        return {"model": _EMBEDDED}
    if way == "server":
        url = await Question(
            "The server's URL", "It must speak OpenAI's API.", "http://localhost:11434/v1"
        ).answer()
        return await pick_model(chat, base_url=url) if url and await _admitted(chat, url) else None
    if way == "key":
        providers = [Choice(name, name, variable) for name, variable in accounts.PROVIDERS.items()]
        if not (provider := await Picker("Whose key?", providers).answer() or ""):
            return None
        if not (key := await Question(f"The key for {provider}", _KEPT, is_secret=True).answer()):
            return None
        accounts.save_key(link.home, provider, key)
    elif way == "account":
        before = set(accounts.keys_found(link.home, link.env))

        def show_url(url: str) -> None:
            chat.screen.app.copy_to_clipboard(url)
            chat.show(Card("Open this in a browser. It has been copied.", [url]))
            if sys.platform == "darwin" or link.env.keys() & {"DISPLAY", "WAYLAND_DISPLAY"}:
                asyncio.get_running_loop().run_in_executor(None, webbrowser.open, url)

        await chat.wait_for("Waiting for the browser", accounts.sign_in(link.home, show_url))
        provider = next(iter(set(accounts.keys_found(link.home, link.env)) - before), "")
    link.origin = await asyncio.to_thread(origin, link.origin.cwd, None, link.home.path)
    return await pick_model(chat, provider)


async def _admitted(chat: Chat, url: str) -> bool:
    """Asks for a key until the server takes one, if it wants one. False if the person gives up."""
    link, key, text = chat.link, None, f"The server wants a key. {_KEPT}"
    while await chat.wait_for("Trying the server", accounts.server_refuses(url, link.env, key)):
        if variables := accounts.variables_in_use("server", os.environ):
            raise UsageError(f"The server refuses the key in ${variables[0]}. Change that, and start again.")
        if not (key := await Question("The server's key", text, is_secret=True).answer()):
            return False
        text = "The server refused that key, so it was not stored. Try another."
    if key:
        accounts.save_key(link.home, "server", key)
        link.origin = await asyncio.to_thread(origin, link.origin.cwd, None, link.home.path)
    return True


async def pick_model(chat: Chat, provider: str = "", base_url: str | None = None) -> dict[str, Any] | None:
    """The settings that select the chosen model."""
    current = chat.inspector.settings
    listing = accounts.usable_models(
        chat.link.home, chat.link.env, base_url or (current.base_url if current else None)
    )
    models = [
        each
        for each in await chat.wait_for("Listing models", listing)
        if provider in ("", each.provider) and (each.base_url or not base_url)
    ]
    if not models:
        raise UsageError(f"{base_url or provider or 'Banyan'} lists no models. Name one with /model NAME.")

    choices = []
    for model in models:
        window = f"{look.compact(model.context_window)} context" if model.context_window else ""
        price = f"${model.input_price:g} in, ${model.output_price:g} out" if model.input_price else ""
        choices.append(
            Choice(model, model.selector, " · ".join(filter(None, [window, price, model.base_url])))
        )
    start = next(
        (number for number, each in enumerate(models) if current and each.selector == current.model), 0
    )
    if not (chosen := await Picker("Model", choices, "Prices are per million tokens.", start).answer()):
        return None
    return {"model": chosen.selector} | ({"base_url": chosen.base_url} if chosen.base_url else {})
