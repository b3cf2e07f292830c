"""The models that one tree uses, opened once each with the tree's own keys."""

import asyncio
import time
from collections.abc import Callable, Collection, Mapping

from banyan.core.errors import UsageError
from banyan.core.settings import Settings
from banyan.core.tasks import detach
from banyan.core.usage import Tokens
from banyan.models import catalog
from banyan.models.naming import is_embedded
from banyan.models.pacing import PacedModel
from banyan.models.provider import ModelProvider, ModelSpec
from banyan.runtime.state.host import Host


def require_price(model: PacedModel) -> None:
    if model.provider.cost_usd(Tokens(input=1, output=1)) is None:
        raise UsageError(
            f"A cost limit needs the price of {model.info.selector}, which is unknown. Give it in US dollars "
            "per million tokens with --price INPUT,OUTPUT[,CACHED], or limit the run with --max-tokens."
        )


class Models:
    def __init__(self, host: Host) -> None:
        self._host = host
        self._opening: dict[ModelSpec, asyncio.Task[ModelProvider]] = {}
        self._retired: list[asyncio.Task[ModelProvider]] = []
        self._models: dict[ModelSpec, PacedModel] = {}
        self._replaced_until: dict[str, float] = {}

    async def open(
        self, settings: Settings, env: Mapping[str, str], notify: Callable[[str], None]
    ) -> PacedModel:
        spec = ModelSpec.of(settings)
        if spec not in self._models:
            opening = self._host.embedded if is_embedded(settings) else self._opening
            if spec not in opening or _failed(opening[spec]):
                opening[spec] = detach(catalog.open_provider(spec, env, notify))
            provider = await asyncio.shield(opening[spec])
            return self._models.setdefault(spec, PacedModel(spec.name, provider))
        return self._models[spec]

    def set_aside(self, model: PacedModel, seconds: float) -> None:
        """Use the fallback in this model's place for a while."""
        self._replaced_until[model.info.selector] = time.monotonic() + seconds

    def is_set_aside(self, model: PacedModel) -> bool:
        return self._replaced_until.get(model.info.selector, 0) > time.monotonic()

    def reset(self) -> None:
        """Open each model afresh when it is next needed. Calls on their way keep their connections."""
        self._retired += self._opening.values()
        self._opening, self._models, self._replaced_until = {}, {}, {}

    async def aclose(self) -> None:
        self.reset()
        retired, self._retired = self._retired, []
        await close_providers(retired)


async def close_providers(opening: Collection[asyncio.Task[ModelProvider]]) -> None:
    for task in opening:
        task.cancel()
    for provider in await asyncio.gather(*opening, return_exceptions=True):
        if not isinstance(provider, BaseException):
            await provider.aclose()


def _failed(task: asyncio.Task[ModelProvider]) -> bool:
    return task.done() and (task.cancelled() or task.exception() is not None)
