"""Profiles: the fixed start of every request, and how much text a model can be given at a time."""

import json
from dataclasses import dataclass

from banyan.agent.prompts import render
from banyan.core.events import PromptFixed
from banyan.core.messages import AssistantMessage, Message, Text, Tool, ToolCall, ToolResult, UserMessage
from banyan.core.settings import Settings
from banyan.models.pacing import Model

TOOL_NAME = "ipython"


@dataclass(frozen=True, slots=True)
class Profile:
    small: bool
    window: int

    @classmethod
    def of(cls, settings: Settings, model: Model) -> "Profile":
        return cls(settings.profile == "small" if settings.profile else model.info.small, model.window)

    @property
    def name(self) -> str:
        return "small" if self.small else "full"

    @property
    def output_chars(self) -> int:
        """The most that the model sees of one cell's output, or of one message from another agent."""
        return min(1000 if self.small else 16_000, self.window // 3)

    @property
    def preview_chars(self) -> int:
        return 260 if self.small else 600

    def prompt(self, cause: int | None) -> PromptFixed:
        properties = {"code": {"type": "string"}} | ({} if self.small else {"timeout_s": {"type": "number"}})
        prefix = "small_" if self.small else ""
        parameters = {"type": "object", "properties": properties, "required": ["code"]}
        tool = Tool(TOOL_NAME, render(f"{prefix}tool"), parameters)
        examples = _example() if self.small else ()
        return PromptFixed(self.name, render(f"{prefix}system"), tool, examples, cause=cause)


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
