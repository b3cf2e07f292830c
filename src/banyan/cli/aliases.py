"""Prime Agent's flags and commands: those that mean one of ours, and what replaces the others."""

from collections.abc import Callable
from typing import Any

import click

from banyan.cli.base import ValidText
from banyan.cli.options import F
from banyan.core.errors import UsageError
from banyan.core.setting_values import apply
from banyan.core.settings import Settings
from banyan.core.units import parse_count

# Each sets one of our limits. Prime Agent's "turn" is our step, and it counts the retries, not the attempts.
_LIMITS: dict[str, tuple[str, Callable[[int], float]]] = {
    "--autonomous-gate-retries": ("gate_attempts", lambda retries: retries + 1),
    "--autonomous-gate-timeout-ms": ("gate_timeout", lambda ms: ms / 1000),
    "--autonomous-max-continuations": ("max_turns", lambda continuations: continuations + 1),
    "--autonomous-max-turns": ("max_steps", int),
    "--autonomous-max-tokens": ("max_tokens", int),
    "--autonomous-timeout-ms": ("max_time", lambda ms: ms / 1000),
    "--goal-token-budget": ("max_tokens", int),
}
_REPLACED_FLAGS = {
    "--api-key": "Other users can read a command line. Run `banyan login`, or set the provider's variable.",
    "--models": "Pick one with --model. `banyan models` lists them.",
    "--session-dir --daemon-socket": "Use --home DIR.",
    "--no-session": "Use a throwaway --home DIR, or `banyan delete` afterwards.",
    "-t -e --extension": "Use --tools FILE for Python functions, or `banyan mcp add`.",
    "--no-tools --no-builtin-tools": "Use --profile plain.",
    "--no-extensions --no-skills --no-prompt-templates --no-context-files": "Use --bare.",
    "--skill": "Put the skill in .agents/skills or ~/.agents/skills.",
    "--prompt-template": "Put the template in .banyan/prompts, or give it as the task: @FILE.",
    "--theme --no-themes": "It takes your terminal's colours.",
    "--offline": "Banyan itself contacts only the model. --no-network cuts cells off too.",
    "--verbose": "Use `banyan run --json`, `banyan log` or `banyan doctor`.",
}
REPLACED_COMMANDS = {
    "config": "Settings are in ~/.config/banyan/config.toml, and `banyan help run` lists them.",
    "model": "Use `banyan models`.",
    "package": "Install plug-ins with pip, and put skills in ~/.agents/skills.",
    "session": "Use `banyan export`, `banyan import` or `banyan list`.",
    "update": "Upgrade the package banyan-agent with whatever installed it.",
}


def alias_options(function: F) -> F:
    function = click.option("--provider", type=ValidText(), hidden=True)(function)
    function = click.option("--autonomous-gate", type=ValidText(), multiple=True, hidden=True)(function)
    for name in _LIMITS:
        function = click.option(name, hidden=True)(function)
    for names, advice in _REPLACED_FLAGS.items():
        for name in names.split():
            function = _refusal(name, advice)(function)
    return function


def _refusal(name: str, advice: str) -> Callable[[F], F]:
    def refuse(ctx: click.Context, _: click.Parameter, value: str | None) -> None:
        if value is not None:
            raise click.UsageError(f"Banyan has no {name}. {advice}", ctx)

    return click.option(
        name, is_flag=False, flag_value="", hidden=True, expose_value=False, is_eager=True, callback=refuse
    )


def translate(flags: dict[str, Any]) -> None:
    """Replace the values of `alias_options` with ours. Of two limits on one thing, the lower holds."""
    flags["gate"] += flags.pop("autonomous_gate")
    for name, (setting, convert) in _LIMITS.items():
        if (value := flags.pop(name[2:].replace("-", "_"))) is None:
            continue
        try:
            limit = convert(parse_count(value))
        except UsageError as error:
            raise UsageError(f"{name}: {error}") from None
        if flags[setting] is not None:
            limit = min(limit, getattr(apply(Settings(), {setting: flags[setting]}), setting))
        flags[setting] = str(limit)
        flags["autonomous"] |= name.startswith("--autonomous")
    if provider := flags.pop("provider"):
        from banyan.api.settings import model_of

        if flags["base_url"]:
            raise UsageError("Give --provider or --base-url, not both.")
        flags["model"] = model_of(provider, flags["model"])
