"""Banyan as an agent of Harbor. The runtime and the keys stay with Harbor, and cells run in the task's container."""

import asyncio
import io
import os
import re
import tempfile
from pathlib import Path
from typing import Any

from harbor.agents.agent_auth_resolution import ModelConnectionSpec
from harbor.agents.base import BaseAgent
from harbor.agents.capabilities import AgentCapabilities
from harbor.environments.base import BaseEnvironment
from harbor.environments.docker.docker import DockerEnvironment
from harbor.models.agent.context import AgentContext

from banyan import exports
from banyan.api.client import Session
from banyan.api.embedded import Runtime
from banyan.core.errors import BanyanError, UsageError
from banyan.core.results import Result
from banyan.core.setting_values import SETTING_NAMES, apply, usual_name
from banyan.core.settings import Settings
from banyan.core.version import VERSION
from banyan.machines.container_kinds import LASTING_PROCESSES, running_container
from banyan.machines.containers import Container, Engine

__all__ = ["Banyan"]

_OF_HARBOR = {"model", "machine", "workdir"}
# A trial starts from nothing and leaves nothing, and Harbor's own clock runs during an outage.
_USUAL = {"bare": True, "unattended": True, "learn": "session", "checkpoint_limit": 0, "outage_wait": 0}


class Banyan(BaseAgent):  # type: ignore[misc, unused-ignore]
    """For `harbor run --agent banyan.adapters.harbor:Banyan`. Each `--agent-kwarg` is one of Banyan's settings."""

    capabilities = AgentCapabilities(atif=True, base_url=True, reasoning_effort=True)
    MODEL_CONNECTION = ModelConnectionSpec(base_url_destination_names={"default": None})

    def __init__(self, logs_dir: Path, model_name: str | None = None, **kwargs: Any) -> None:
        self._settings = {_named(key): value for key, value in kwargs.items() if _named(key) in SETTING_NAMES}
        super().__init__(logs_dir, model_name, **kwargs)

    @staticmethod
    def name() -> str:
        return "banyan"

    def version(self) -> str:
        return VERSION

    @classmethod
    def preflight(cls, kwargs: dict[str, Any] | None = None, env: object = None) -> None:
        """Harbor calls this before any trial, and shows a ValueError."""
        settings = {_named(key): value for key, value in (kwargs or {}).items()}
        try:
            apply(Settings(), settings, lambda key: f"--agent-kwarg {key}")
        except UsageError as error:
            raise ValueError(str(error)) from None
        if taken := sorted(_OF_HARBOR & settings.keys()):
            raise ValueError(f"--agent-kwarg {taken[0]} cannot be given: Harbor chooses it.")

    async def setup(self, environment: BaseEnvironment) -> None:
        await (await _container_of(environment)).supply_python()

    async def run(self, instruction: str, environment: BaseEnvironment, context: AgentContext) -> None:
        container, user = await _container_of(environment), environment.default_user
        notes = filter(None, (self._settings.get("append_system_prompt"), LASTING_PROCESSES))
        options: dict[str, Any] = _USUAL | self._settings | self._model()
        options["machine"] = running_container(container.engine.program, container.name, user)
        options["workdir"] = environment.task_env_config.workdir
        options["append_system_prompt"] = "\n\n".join(notes)
        with tempfile.TemporaryDirectory() as no_project:
            async with Runtime() as runtime:
                session = await runtime.start(instruction, cwd=no_project, **options)
                try:
                    result = await session.wait()
                except asyncio.CancelledError:
                    # Harbor's time is up. It still verifies the work, and counts its cost.
                    await self._record(session, await session.stop(), context)
                    raise
                await self._record(session, result, context)
        if result.status not in ("done", "limit", "gate") and result.stopped_by != "model":
            raise BanyanError(f"Banyan could not finish: {result.reason}")

    def _model(self) -> dict[str, Any]:
        """Harbor writes PROVIDER/NAME. Another server is asked for the name alone."""
        env, name = {**os.environ, **self.extra_env}, self.model_name
        if not self._settings.get("base_url"):
            is_harbors = name and ":" not in name.partition("/")[0]
            return {"model": name.replace("/", ":", 1) if name and is_harbors else name, "env": env}
        connection = self.model_connection
        key = {"BANYAN_API_KEY": connection.api_key} if connection.api_key else {}
        return {"model": connection.model_id or name, "env": env | key}

    async def _record(self, session: Session, result: Result, context: AgentContext) -> None:
        usage = result.usage
        context.n_input_tokens = usage.input_tokens + usage.cached_tokens
        context.n_cache_tokens, context.n_output_tokens = usage.cached_tokens, usage.output_tokens
        context.cost_usd = usage.cost_usd
        context.metadata = {"status": result.status, "reason": result.reason}
        events = [event async for event in session.events()]
        for format, name in (("atif", "trajectory.json"), ("jsonl", "banyan.jsonl")):
            exports.write(format, events, content := io.BytesIO())
            # The container has this folder mounted, so a link in it is the agent's.
            (self.logs_dir / name).unlink(missing_ok=True)
            with open(self.logs_dir / name, "xb") as file:
                file.write(content.getvalue())


def _named(key: str) -> str:
    return "thinking" if key == "reasoning_effort" else usual_name(key)


async def _container_of(environment: BaseEnvironment) -> Container:
    """Harbor's own `exec` has no stdin, so we go to the engine."""
    if not isinstance(environment, DockerEnvironment):
        raise UsageError(
            f"Banyan needs Harbor's docker or podman environment, not {type(environment).__name__}."
        )
    engine = Engine(environment.runtime().engine[0], os.environ)
    project = re.sub(r"[^a-z0-9_-]", "-", re.sub(r"^(?![a-z0-9])", "0", environment.session_id.lower()))
    labels = (f"com.docker.compose.project={project}", "com.docker.compose.service=main")
    names = await engine.names(*(f"label={each}" for each in labels))
    if len(names) != 1:
        raise BanyanError(f"The Compose project {project} has {len(names)} containers for its service main.")
    return Container(engine, names[0])
