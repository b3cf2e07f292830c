"""Slash commands: the built-in ones, then prompt templates and skills."""

import difflib
from functools import partial

from banyan.api import templates
from banyan.core.errors import UsageError
from banyan.tui.chat import Chat, Mode
from banyan.tui.slash import branches, general, merging, reports, settings, steering
from banyan.tui.slash.registry import SlashCommand

_BUILT_IN = [
    each for module in (settings, reports, steering, branches, merging, general) for each in module.commands
]


def available(chat: Chat, mode: Mode = "steer") -> dict[str, SlashCommand]:
    """By name and by alias."""

    async def send(template: templates.Template, chat: Chat, arguments: str) -> None:
        await chat.send(template.fill(arguments), mode)

    found = {name: each for each in _BUILT_IN for name in (each.name, *each.aliases)}
    cwd = chat.cwd
    for name, each in templates.load(cwd, chat.link.env, chat.warn).items():
        found.setdefault(name, SlashCommand(name, each.hint, each.description, partial(send, each)))
    return found


async def run(chat: Chat, text: str, mode: Mode) -> None:
    name, *arguments = text[1:].split(maxsplit=1) or ["help"]
    commands = available(chat, mode)
    if not (command := commands.get(name) or commands.get(name.lower())):
        close = difflib.get_close_matches(name, commands, n=1)
        advice = f"Did you mean /{close[0]}?" if close else "/help lists them."
        raise UsageError(
            f"There is no command /{name}. {advice} To send it as a message, start with a space."
        )
    if arguments and not command.hint and command in _BUILT_IN:
        raise UsageError(f"/{name} takes no arguments. To send it as a message, start with a space.")
    await command.run(chat, "".join(arguments).strip())
