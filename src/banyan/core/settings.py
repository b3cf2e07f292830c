"""What a user can set. One name serves as flag, `BANYAN_*` variable, config key and Python keyword."""

from typing import Literal

from msgspec import Struct

from banyan.core.lessons import Learn
from banyan.core.usage import Price

Thinking = Literal["off", "minimal", "low", "medium", "high", "xhigh", "max"]
LIMITS = ("max_tokens", "max_cost", "max_time", "max_steps", "max_turns")
CONFINING = (
    *("sandbox", "allow_read", "allow_write", "hide", "no_network", "plan"),
    *("memory_limit", "process_limit", "pass_env", "tools", "mcp_config", "python"),
)
"""The settings that a kernel is started with. They are the root's, and changing one restarts kernels."""
MOST_SCHEMA_CHARS = 1_000_000
Sandbox = Literal["workspace", "read-only", "off"]
ProfileName = Literal["full", "small", "shell", "plain"]
"""The REPL with the full or the short prompt; or as baselines, only a shell, or one call with no tool."""
Feature = Literal[
    "children", "messaging", "llm", "compaction", "provider-compaction", "refinement",
    "prompt", "memory", "skill", "subagent",
]  # fmt: skip
"""What an ablation can switch off. The last four are the kinds of lesson."""


LOCAL = "local"
"""The spec of the machine that Banyan runs on."""


class ListedMachine(Struct, frozen=True):
    name: str
    spec: str
    workdir: str | None = None


class Settings(Struct, frozen=True, kw_only=True):
    """A session's settings, stored with it. Durations are seconds; a limit of None is no limit."""

    model: str | None = None
    base_url: str | None = None
    child_model: str | None = None
    fallback_model: str | None = None
    thinking: Thinking | None = None
    temperature: float | None = None
    top_p: float | None = None
    sampling_seed: int | None = None
    extra_body: str | None = None
    """The text of a JSON object, whose fields are added to each request."""
    record_tokens: bool = False
    """Keep each call's token ids and log-probabilities, which are not redacted."""
    context_window: int | None = None
    max_output_tokens: int | None = None
    price: Price | None = None
    tool_calls: Literal["native", "text"] | None = None
    profile: ProfileName | None = None
    system_prompt: str | None = None
    append_system_prompt: str | None = None
    without: tuple[Feature, ...] = ()
    bare: bool = False
    """Take no saved settings but the model's, and no instructions, skills on disk, MCP or plug-in tools."""
    encoding: str | None = None
    """Of `context` files that are not Unicode. By default it is guessed."""

    max_tokens: int | None = None
    max_cost: float | None = None
    max_time: float | None = None
    max_steps: int | None = None
    max_turns: int | None = None
    max_depth: int = 2
    max_agents: int = 2000
    max_concurrency: int = 16

    max_retries: int = 5
    retry_delay: float = 0.5
    first_token_timeout: float = 600.0
    stall_timeout: float = 180.0
    outage_wait: float = 6 * 3600.0

    machine: str | None = None
    """Where cells, jobs and gates run: a spec such as "ssh:HOST", or the name of one of `machines`."""
    workdir: str | None = None
    machines: tuple[ListedMachine, ...] = ()
    """Those on which an agent may start a child."""

    python: str | None = None
    cell_timeout: float = 300.0
    pass_env: tuple[str, ...] = ()
    checkpoint_limit: int = 500_000_000

    sandbox: Sandbox | None = None
    """None is "workspace" for a root, and its parent's for a child."""
    allow_read: tuple[str, ...] = ()
    allow_write: tuple[str, ...] = ()
    hide: tuple[str, ...] = ()
    no_network: bool = False
    memory_limit: int | None = None
    """Bytes for one kernel or job; by default three quarters of the machine's memory."""
    process_limit: int = 2048
    tools: tuple[str, ...] = ()
    mcp_config: tuple[str, ...] = ()
    """Files of `mcpServers` JSON, besides the user's own."""
    protect: tuple[str, ...] = ()

    autonomous: bool = False
    unattended: bool = False
    """Nobody will answer, so an agent that asks is told so at once."""
    plan: bool = False
    """The tree is read-only until a person approves the root's plan, which turns this off."""
    worktree: bool = False
    goal: bool = False
    schema: str | None = None
    """The text of a JSON Schema that the answer must fit."""
    gate: tuple[str, ...] = ()
    gate_timeout: float = 1800.0
    gate_attempts: int | None = None
    best_of: int = 1
    """How many attempts at the first request work at once, each in a copy of the project."""
    attempt_model: tuple[str, ...] = ()
    """The attempts take these models in turn."""
    first_pass: bool = False
    """The first attempt that passes the gates wins, and the others are stopped."""
    audit: bool = False
    """Before the run may end as done, a fresh read-only agent checks the work against the task."""
    audit_model: str | None = None
    audit_rounds: int = 3
    fresh_start: int | None = None
    """The agent gets a clean context when one gate has failed in the same way this many times in a row."""

    learn: Learn = "review"
    refine_every: int = 50
    """Steps between automatic refinements. 0 turns off every automatic one."""

    notify: str | None = None
    """A shell command, run outside the sandbox when the tree settles or needs a person."""
    notify_timeout: float = 30.0

    trace: bool = False
    """Send OpenTelemetry spans to the collector that the `OTEL_*` variables name."""

    @property
    def limits(self) -> dict[str, float]:
        """Those that are set, by what they count: tokens, cost, time, steps or turns."""
        return {
            name.removeprefix("max_"): most for name in LIMITS if (most := getattr(self, name)) is not None
        }

    @property
    def has_limit(self) -> bool:
        return bool(self.limits)

    def machine_named(self, name: str) -> tuple[str, str | None]:
        """Its spec and its folder. What is not a listed name is a spec itself."""
        return next(((each.spec, each.workdir) for each in self.machines if each.name == name), (name, None))


class HostSettings(Struct, frozen=True, kw_only=True):
    """Settings of the process that hosts sessions, read when it starts."""

    idle_unload: float = 1800.0
    kernel_memory: int | None = None
    """Bytes for all kernels together; by default half of the machine's memory."""
    idle_exit: float = 300.0


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")
