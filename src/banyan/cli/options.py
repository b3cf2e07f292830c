"""The flags that set a session's settings. The runtime checks their values."""

from collections.abc import Callable, Mapping
from typing import Any, TypeVar

import click

from banyan.cli.base import OptionInSection, ValidText
from banyan.core.setting_values import read_schema
from banyan.core.settings import flag

F = TypeVar("F", bound=Callable[..., Any])

_Table = dict[str, tuple[str | None, str]]
"""By a setting's name: its value's placeholder, or None for a switch, and the help."""

_SECTIONS: dict[str, _Table] = {
    "Most often needed": {
        "model": ("NAME", "PROVIDER:NAME, or `local` for the embedded model. Default: by the key found."),
        "gate": ("CMD", "The run ends when this exits 0. Repeatable; implies --autonomous."),
        "protect": ("GLOB", "Files that must stay unchanged, as in .gitignore. Repeatable."),
        "max_cost": ("USD", "The most to spend, in US dollars, for the whole tree. Cache reads count."),
        "max_time": ("2h", "The most wall time for the whole tree."),
        "plan": (None, "Read-only until you approve the agent's plan."),
        "worktree": (
            None,
            "Work on a new branch, in a checkout of its own. `banyan merge` brings the work in.",
        ),
        "notify": ("CMD", "Run this, with JSON on stdin, when the tree settles or needs you."),
    },
    "Checking the work": {
        "autonomous": (None, "Go on after every turn, until the gates pass or a limit is reached."),
        "goal": (None, "Go on until the agent calls goal.complete()."),
        "unattended": (None, "Nobody will answer: an agent that asks is told to decide for itself."),
        "schema": ("FILE", "The answer is JSON that fits this JSON Schema, or else the run fails."),
        "gate_timeout": ("30m", "A gate's deadline."),
        "gate_attempts": ("N", "End the run when the gates have failed this many times."),
        "audit": (None, "Before the run may end, a fresh read-only agent checks the work against the task."),
        "audit_model": ("NAME", "The auditor's model."),
        "audit_rounds": ("N", "End the run when the audit has failed this many times. Default: 3."),
        "best_of": ("N", "Make N attempts in copies of the project, under one budget, and keep the best."),
        "attempt_model": ("NAME", "A model for the attempts of --best-of. Repeatable, to race several."),
        "first_pass": (
            None,
            "With --best-of: keep the first attempt that passes the gates, and stop the rest.",
        ),
        "fresh_start": (
            "N",
            "Give the agent a clean context when a gate fails the same way N times in a row.",
        ),
    },
    "More limits": {
        "max_tokens": ("N", "Uncached input plus output, for the whole tree, such as 200k."),
        "max_steps": ("N", "Steps of all agents together."),
        "max_turns": ("N", "Turns of all agents together."),
        "max_depth": ("N", "How deep children nest. Default: 2."),
        "max_agents": ("N", "Sessions in the tree. Default: 2000."),
        "max_concurrency": ("N", "Model calls at once. Default: 16."),
        "cell_timeout": ("5m", "A cell's deadline. Waiting for children or `llm` does not count."),
        "memory_limit": (
            "8GB",
            "The most memory for one kernel or job. Default: three quarters of the machine's.",
        ),
        "process_limit": ("N", "The most processes for one kernel or job. Default: 2048."),
    },
    "The model": {
        "base_url": ("URL", "An OpenAI-compatible server. Its key comes from BANYAN_API_KEY."),
        "child_model": ("NAME", "The model for children and `llm`."),
        "fallback_model": ("NAME", "The model to use while the first is out of quota or down."),
        "thinking": ("LEVEL", "How hard the model thinks: off, minimal, low, medium, high, xhigh or max."),
        "temperature": ("T", "Sampling temperature."),
        "top_p": ("P", "Sample only from the likeliest tokens that add up to this probability."),
        "sampling_seed": ("N", "The seed of each model call, where the provider takes one."),
        "extra_body": ("JSON", 'More fields for each request, such as {"top_k": 20}.'),
        "context_window": ("N", "The model's window, in tokens."),
        "max_output_tokens": ("N", "The longest reply."),
        "price": ("IN,OUT", "US dollars per million tokens. Cache reads, and then writes, may follow."),
        "tool_calls": ("native|text", "How the model asks for a cell."),
        "max_retries": ("N", "Retries of a failed model call. Default: 5."),
        "first_token_timeout": ("10m", "How long to wait for a reply to begin."),
        "stall_timeout": ("3m", "How long to wait for a reply to go on."),
    },
    "What the agent is given": {
        "tools": ("FILE", "A Python file whose functions run outside the sandbox as tools. Repeatable."),
        "mcp_config": ("FILE", "More MCP servers, as `mcpServers` JSON. Repeatable."),
        "learn": ("off|session|review|trial|auto", "How far lessons may travel. Default: review."),
        "append_system_prompt": ("TEXT", "Add to the system prompt."),
        "system_prompt": ("TEXT", "Replace the system prompt."),
        "profile": ("NAME", "full, or small for weak models. Baselines: shell, and plain for one call."),
        "python": ("PATH", "The kernel's interpreter."),
        "encoding": ("NAME", "Of --context files that are not Unicode, such as cp1252. Default: a guess."),
        "bare": (
            None,
            "Use no saved settings but the model's, and no instructions, skills, MCP or plug-in tools.",
        ),
    },
    "The sandbox and machines": {
        "sandbox": ("workspace|read-only|off", "What cells may write. Default: workspace."),
        "allow_write": ("PATH", "Also let cells write here. Repeatable."),
        "allow_read": ("PATH", "Let cells read a hidden place, such as a secret store. Repeatable."),
        "hide": ("PATH", "Hide this from the agent but not from gates, such as held-out tests. Repeatable."),
        "no_network": (None, "Cut cells and gates off from the network."),
        "pass_env": ("NAME", "A secret variable that cells may see. Repeatable."),
        "machine": (
            "SPEC",
            "Where cells, jobs and gates run: docker:IMAGE, podman:IMAGE, ssh:HOST, exec:COMMAND, "
            "or a name from [machines].",
        ),
        "workdir": ("PATH", "The folder to work in on that machine."),
        "machines": ("NAME=SPEC", "A machine on which agents may start children. Repeatable."),
    },
    "Research and tracing": {
        "without": (
            "FEATURE",
            "Switch off children, messaging, llm, compaction, provider-compaction, refinement or a kind of lesson.",
        ),
        "record_tokens": (None, "Keep token ids and log-probabilities, for training. They bypass redaction."),
        "trace": (None, "Send OpenTelemetry spans to the collector that OTEL_* names."),
    },
}
_EVERY = {name: entry for table in _SECTIONS.values() for name, entry in table.items()}
_REPEATABLE = (
    "gate",
    "attempt_model",
    "pass_env",
    "allow_write",
    "allow_read",
    "hide",
    "tools",
    "protect",
    "without",
    "mcp_config",
    "machines",
)


def _flags(table: _Table, section: str = "Options") -> Callable[[F], F]:
    def decorate(function: F) -> F:
        for name, (metavar, text) in reversed(table.items()):
            kind: dict[str, Any] = {"metavar": metavar, "type": ValidText()} if metavar else {"is_flag": True}
            kind |= {"cls": OptionInSection, "section": section, "multiple": name in _REPEATABLE}
            function = click.option(flag(name), name, help=text, **kind)(function)
        return function

    return decorate


def _only(*names: str) -> _Table:
    return {name: _EVERY[name] for name in names}


def model_options(function: F) -> F:
    return _flags(_only("model", "base_url", "python"))(function)


def machine_options(function: F) -> F:
    return _flags(_only("machine", "workdir", "machines"))(function)


def run_options(function: F) -> F:
    for section, table in reversed(_SECTIONS.items()):
        function = _flags(table, section)(function)
    return function


def trial_options(function: F) -> F:
    budget: _Table = {
        "max_tokens": ("N", "For the whole trial. Default: 2M, unless --max-cost is given."),
        "max_cost": ("USD", "For the whole trial."),
        "max_steps": ("N", "For one attempt, which then counts as failed. Default: 50."),
    }
    return model_options(_flags(_only("price", "context_window", "sandbox") | budget)(function))


def given(values: Mapping[str, Any]) -> dict[str, Any]:
    """Only the flags that were typed, so that the others fall through to the environment and the files."""
    typed = {name: value for name, value in values.items() if value not in (None, False, ())}
    # The daemon cannot read our pipes.
    return typed | {"schema": read_schema(typed["schema"])} if "schema" in typed else typed
