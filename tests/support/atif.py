"""A validator of the Agent Trajectory Interchange Format, version 1.8. Decoding these types checks its rules."""

from datetime import datetime
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta, Struct

Json = dict[str, Any]


def problem(document: object) -> str | None:
    """Why this decoded JSON is not a valid trajectory, or None if it is one."""
    try:
        msgspec.convert(document, Trajectory)
    except msgspec.ValidationError as error:
        return str(error)
    return None


def _require(condition: object, rule: str) -> None:
    if not condition:
        raise ValueError(rule)


class _Object(Struct, kw_only=True, omit_defaults=True, forbid_unknown_fields=True):
    pass


class _Extensible(_Object, kw_only=True):
    extra: Json | None = None


class Media(_Object, kw_only=True):
    media_type: str
    path: str
    duration_sec: float | None = None


class ContentPart(_Object, kw_only=True):
    type: Literal["text", "image", "audio"]
    text: str | None = None
    source: Media | None = None

    def __post_init__(self) -> None:
        kind = self.source.media_type.partition("/")[0] if self.source else "text"
        _require(kind == self.type and (self.text is None) != (kind == "text"), "A part's type must fit it")


class Reference(_Extensible, kw_only=True):
    trajectory_id: str | None = None
    trajectory_path: str | None = None
    session_id: str | None = None

    def __post_init__(self) -> None:
        is_found = self.trajectory_id is not None or self.trajectory_path is not None
        _require(is_found, "A reference needs a trajectory_id or a trajectory_path")


class ObservationResult(_Extensible, kw_only=True):
    source_call_id: str | None = None
    content: str | list[ContentPart] | None = None
    subagent_trajectory_ref: list[Reference] | None = None


class Observation(_Object, kw_only=True):
    results: list[ObservationResult]


class FunctionCall(_Extensible, kw_only=True):
    tool_call_id: str
    function_name: str
    arguments: Json


class Metrics(_Extensible, kw_only=True):
    prompt_tokens: int | None = None
    """Includes the cached ones."""
    completion_tokens: int | None = None
    cached_tokens: int | None = None
    cost_usd: float | None = None
    prompt_token_ids: list[int] | None = None
    completion_token_ids: list[int] | None = None
    logprobs: list[float] | None = None


class Step(_Extensible, kw_only=True):
    step_id: int
    timestamp: str | None = None
    source: Literal["system", "user", "agent"]
    message: str | list[ContentPart]
    model_name: str | None = None
    reasoning_effort: str | float | None = None
    reasoning_content: str | None = None
    tool_calls: list[FunctionCall] | None = None
    observation: Observation | None = None
    metrics: Metrics | None = None
    is_copied_context: bool | None = None
    llm_call_count: Annotated[int, Meta(ge=0)] | None = None

    def __post_init__(self) -> None:
        if self.timestamp is not None:
            datetime.fromisoformat(self.timestamp)
        if self.source != "agent":
            for name in ("model_name", "reasoning_effort", "reasoning_content", "tool_calls", "metrics"):
                _require(getattr(self, name) is None, f"Only an agent's step may have {name}")
        if self.llm_call_count == 0:
            is_bare = self.metrics is None and self.reasoning_content is None
            _require(is_bare, "A step without a model call has no metrics and no reasoning")
        calls = {None, *(call.tool_call_id for call in self.tool_calls or ())}
        for result in self.observation.results if self.observation else ():
            _require(result.source_call_id in calls, f"The step has no call {result.source_call_id!r}")


class AgentDescription(_Extensible, kw_only=True):
    name: str
    version: str
    model_name: str | None = None
    tool_definitions: list[Json] | None = None


class Totals(_Extensible, kw_only=True):
    total_prompt_tokens: int | None = None
    total_completion_tokens: int | None = None
    total_cached_tokens: int | None = None
    total_cost_usd: float | None = None
    total_steps: Annotated[int, Meta(ge=0)] | None = None


class Trajectory(_Extensible, kw_only=True):
    schema_version: Annotated[str, Meta(pattern=r"^ATIF-v1\.[0-8]$")] | None = None
    session_id: str | None = None
    trajectory_id: str | None = None
    agent: AgentDescription
    steps: list[Step]
    notes: str | None = None
    final_metrics: Totals | None = None
    continued_trajectory_ref: str | None = None
    subagent_trajectories: list["Trajectory"] | None = None

    def __post_init__(self) -> None:
        _require(self.steps, "A trajectory needs a step")
        _require(all(step.step_id == n for n, step in enumerate(self.steps, 1)), "Steps must count up from 1")
        ids = [child.trajectory_id for child in self.subagent_trajectories or ()]
        _require(len(set(ids) - {None}) == len(ids), "Each child needs a trajectory_id of its own")
