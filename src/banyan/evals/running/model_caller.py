"""Model calls that belong to no session, and are booked apart: a judge's, or a learner's after its task."""

from collections.abc import Callable
from typing import TypeVar

from banyan.api.client import origin
from banyan.core.errors import ProviderError
from banyan.core.events import BaseEvent, CallEnded
from banyan.core.messages import UserMessage
from banyan.core.settings import Settings
from banyan.core.usage import Usage
from banyan.models.budget import Account, Amount, OuterBudget, no_outer_budget
from banyan.models.gateway import Gateway, ModelAnswer, ModelCall
from banyan.models.pacing import PacedModel
from banyan.models.provider import DeltaKind, Request
from banyan.runtime.state.models import Models

T = TypeVar("T")
E = TypeVar("E", bound=BaseEvent)


class ModelCaller:
    """The gateway's `Payer` for its own calls. An attempt's limits do not bind it; the outer budget does."""

    def __init__(
        self, models: Models, settings: Settings, outer_budget: OuterBudget = no_outer_budget
    ) -> None:
        self.settings, self.outer_budget = settings, outer_budget
        self.account = Account("judge", None, Amount.allowed_by(Settings()))
        self.spent: Usage | None = None
        self._models, self._gateway = models, Gateway(settings.max_concurrency)

    async def ask(self, prompt: str) -> str:
        answer = await self.call(Request("judge", "", [UserMessage(prompt)]))
        # A scorer would read silence as "no".
        if answer.stop == "markup" or not answer.message.text.strip():
            why = " before its output limit" if answer.stop == "length" else ""
            raise ProviderError("rejected", f"The judge wrote no verdict{why}.")
        return answer.message.text

    async def model(self) -> PacedModel:
        return await self._models.open(self.settings, origin().env, lambda _: None)

    async def call(self, request: Request) -> ModelAnswer:
        return await self._gateway.call(self, await self.model(), ModelCall(request, None))

    async def aclose(self) -> None:
        await self._models.aclose()

    def check_may_call(self) -> None:
        pass

    def announce(self, kind: DeltaKind, text: str) -> None:
        pass

    def record(self, event: E) -> E:
        if isinstance(event, CallEnded):
            self.spent = (self.spent or Usage()) + event.usage
        return event

    async def persist(self, event: E) -> E:
        return self.record(event)

    async def commit(self, write: Callable[[], T]) -> T:
        return write()
