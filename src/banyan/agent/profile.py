"""Profiles: the fixed start of every request, and how much text a model can be given at a time."""

import json
import re
import zlib
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache

from banyan.agent.prompts import render
from banyan.core.events import PromptFixed
from banyan.core.messages import AssistantMessage, Message, Text, Tool, ToolCall, ToolResult, UserMessage
from banyan.core.settings import ProfileName, Settings
from banyan.models.pacing import PacedModel

TOOL_NAME, SHELL_TOOL_NAME = "ipython", "bash"
# In a prompt, <a|b>text</> is left out when the features a and b are both switched off.
_OPTIONAL = re.compile(r"<([a-z|]+)>((?:(?!<[a-z|]+>).)*?)</>", re.DOTALL)


@dataclass(frozen=True, slots=True)
class Profile:
    kind: ProfileName
    small: bool
    """The model needs short texts and hints."""
    window: int
    settings: Settings
    hides_context: bool
    """A small model is not told of `context` while there is no input."""

    @classmethod
    def of(
        cls, settings: Settings, model: PacedModel, *, has_input: Callable[[], bool] = lambda: True
    ) -> "Profile":
        kind = settings.profile or ("small" if model.info.small else "full")
        small = kind != "full" and (kind == "small" or model.info.small)
        return cls(kind, small, model.window, settings, kind == "small" and not has_input())

    @property
    def name(self) -> str:
        """Differs whenever the prompt does."""
        settings = self.settings
        own = f"{settings.system_prompt or ''}\0{settings.append_system_prompt or ''}".encode(
            errors="replace"
        )
        digest = f"+{zlib.crc32(own):08x}" if len(own) > 1 else ""
        return "-".join((self.kind, *sorted(self._switched_off))) + digest

    @property
    def _switched_off(self) -> frozenset[str]:
        lacking = {"network": self.settings.no_network, "context": self.hides_context}
        return frozenset((*self.settings.without, *(name for name in lacking if lacking[name])))

    @property
    def has_repl(self) -> bool:
        return self.kind in ("full", "small")

    @property
    def output_chars(self) -> int:
        """The most that the model sees of one cell's output, or of one message from another agent."""
        if self.small:
            return min(1000, self.window // 3)
        return max(min(self.window // 3, 16_000), min(self.window // 6, 60_000))

    @property
    def preview_chars(self) -> int:
        return 260 if self.small else 600

    def prompt(self, cause: int | None) -> PromptFixed:
        settings = self.settings
        prefix = "" if self.kind == "full" else f"{self.kind}_"
        usual = "" if self.kind == "plain" else _without(render(f"{prefix}system"), self._switched_off)
        system = "\n\n".join(filter(None, (settings.system_prompt or usual, settings.append_system_prompt)))
        if self.kind == "plain":
            return PromptFixed(self.name, system, None, cause=cause)
        properties = {"code": {"type": "string"}} | ({} if self.small else {"timeout_s": {"type": "number"}})
        parameters = {"type": "object", "properties": properties, "required": ["code"]}
        tool = Tool(TOOL_NAME if self.has_repl else SHELL_TOOL_NAME, render(f"{prefix}tool"), parameters)
        return PromptFixed(self.name, system, tool, _example() if self.kind == "small" else (), cause=cause)


@cache
def _without(prompt: str, features: frozenset[str]) -> str:
    while _OPTIONAL.search(prompt):
        prompt = _OPTIONAL.sub(lambda part: "" if features >= set(part[1].split("|")) else part[2], prompt)
    return prompt


def _example() -> tuple[Message, ...]:
    """A small model follows one worked exchange far better than any instruction."""
    task = "`context` is a str with the text of app.log. It starts:\n09:14 WARN disk low\n...\n\n"
    code = (
        "from collections import Counter\n"
        "rows = [line.split() for line in context.splitlines()]\n"
        'print(Counter(row[2] for row in rows if row[1] == "WARN").most_common(1))'
    )
    return (
        UserMessage(task + "Which component has the most WARN lines?"),
        AssistantMessage((ToolCall("example", TOOL_NAME, json.dumps({"code": code})),)),
        ToolResult("example", "[('net', 17)]\n"),
        AssistantMessage((Text("The component net has the most: 17."),)),
    )
