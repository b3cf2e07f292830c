"""Commands that change a session's settings."""

from typing import get_args

from msgspec import to_builtins

from banyan.core.errors import UsageError
from banyan.core.setting_values import SETTING_NAMES
from banyan.core.settings import HostSettings, Sandbox, Settings, Thinking
from banyan.core.text import as_text
from banyan.tui import welcome
from banyan.tui.blocks import Card
from banyan.tui.chat import Chat
from banyan.tui.sheets import Choice, Picker
from banyan.tui.slash.registry import SlashCommands, first_word

commands = SlashCommands()

_SANDBOXES = {
    "workspace": "Cells write only in the project and their scratch folders",
    "read-only": "Cells cannot change the project",
    "off": "Cells can do all that you can",
}
_SETTABLE = tuple(
    name.replace("_", "-") for name in SETTING_NAMES if name not in HostSettings.__struct_fields__
)


async def _choose(chat: Chat, setting: str, value: str, meanings: dict[str, str]) -> None:
    if not value:
        now = getattr(await chat.inspector.update(), setting)
        choices = [Choice(name, name, meaning) for name, meaning in meanings.items()]
        start = list(meanings).index(now) if now in meanings else 0
        value = await Picker(setting.capitalize(), choices, start=start).answer() or ""
    if value:
        await chat.configure(**{setting: value})
        chat.say(f"{setting.capitalize()}: {value}.")


@commands.add("model models", "[NAME]")
async def _model(chat: Chat, name: str) -> None:
    """Choose the model, from the next step on"""
    if options := {"model": name} if name else await welcome.pick_model(chat):
        await chat.configure(**options)
        chat.say(f"Model: {options['model']}.")


@commands.add("thinking effort", "[LEVEL]", get_args(Thinking))
async def _thinking(chat: Chat, level: str) -> None:
    """Choose how hard the model reasons"""
    await _choose(chat, "thinking", level, dict.fromkeys(get_args(Thinking), ""))


@commands.add("sandbox", "[MODE]", get_args(Sandbox))
async def _sandbox(chat: Chat, mode: str) -> None:
    """Choose what cells may write"""
    await _choose(chat, "sandbox", mode, _SANDBOXES)


@commands.add("plan", "[TASK]", ("off",))
async def _plan(chat: Chat, task: str) -> None:
    """Keep the agent read-only until you approve its plan"""
    if task.lower() == "off":
        await chat.configure(plan=False)
        chat.say("The agent no longer needs an approved plan.")
    elif task.lower() in ("", "on"):
        await chat.configure(plan=True)
        chat.say("The agent is read-only until you approve its plan. /plan off ends that.")
    else:
        await chat.send(task, plan=True)


@commands.add("login")
async def _login(chat: Chat, _: str) -> None:
    """Add a key, sign in, or use a local server"""
    await welcome.choose_provider(chat)


@commands.add("set settings", "[NAME VALUE]", _SETTABLE)
async def _set(chat: Chat, arguments: str) -> None:
    """Show the settings, or change one, such as max-cost"""
    name, value = first_word(arguments.replace("=", " ", 1) if "=" in first_word(arguments)[0] else arguments)
    if not name:
        now, usual = await chat.inspector.update(), Settings()
        changed = [each for each in now.__struct_fields__ if getattr(now, each) != getattr(usual, each)]
        rows = [f"{each.replace('_', '-')} = {as_text(to_builtins(getattr(now, each)))}" for each in changed]
        return chat.show(Card("Settings that differ from the defaults", rows))
    if not value:
        raise UsageError("Give a name and a value, as in /set max-cost 5.")
    await chat.configure(**{name.lstrip("-").replace("-", "_"): value})
    chat.say(f"{name} = {value}")


@commands.add("rlm-max-depth", "[N]")
async def _max_depth(chat: Chat, depth: str) -> None:
    """Set how deep children may nest"""
    if not depth:
        return chat.say(f"max-depth = {(await chat.inspector.update()).max_depth}")
    await _set(chat, f"max-depth {depth}")
