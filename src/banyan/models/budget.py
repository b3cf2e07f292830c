"""Budgets. Each session has an account, and every call is reserved and booked up the tree."""

import asyncio
import math
from collections.abc import Callable, Iterator
from contextlib import AbstractAsyncContextManager, nullcontext
from dataclasses import dataclass, field
from typing import NamedTuple, cast

from banyan.core.errors import Limit, LimitReached
from banyan.core.settings import Settings
from banyan.core.units import format_dollars
from banyan.core.usage import Tokens, Usage

# A reply with less room than this is not worth its prompt.
_LEAST_OUTPUT = 32


class Amount(NamedTuple):
    """What limits count. `tokens` is uncached input plus output."""

    tokens: float = 0
    cost: float = 0
    steps: float = 0
    turns: float = 0

    @classmethod
    def of(cls, usage: Usage, steps: int = 0, turns: int = 0) -> "Amount":
        return cls(usage.input_tokens + usage.output_tokens, usage.cost_usd or 0, steps, turns)

    @classmethod
    def allowed_by(cls, settings: Settings) -> "Amount":
        limits = settings.max_tokens, settings.max_cost, settings.max_steps, settings.max_turns
        return cls(*(math.inf if limit is None else limit for limit in limits))

    def plus(self, other: "Amount") -> "Amount":
        return Amount(*(mine + theirs for mine, theirs in zip(self, other, strict=True)))


class Demand(NamedTuple):
    input_tokens: int
    output_tokens: int
    cost_usd: Callable[[Tokens], float | None]
    steps: int
    turns: int
    guessed_tokens: int = 0
    """The part of the input that no server has counted yet."""

    def at_worst(self) -> Amount:
        """If the guess is as far out as it can be. A token is at least a byte."""
        return self._replace(input_tokens=self.input_tokens + 3 * self.guessed_tokens).at(self.output_tokens)

    def at(self, output_tokens: int) -> Amount:
        """The most that the call can use: no input is cached, and all of it is written to the cache."""
        tokens = Tokens(input=self.input_tokens, cache_write=self.input_tokens, output=output_tokens)
        return Amount(self.input_tokens + output_tokens, self.cost_usd(tokens) or 0, self.steps, self.turns)


class Reservation(NamedTuple):
    amount: Amount
    output_tokens: int


@dataclass(slots=True)
class Claim:
    """One call's claim on an outer budget, which may lower its output limit. The caller fills in how it went."""

    output_tokens: int
    usage: Usage = field(default_factory=Usage)
    hit_limit: bool = False


OuterBudget = Callable[[Demand], AbstractAsyncContextManager[Claim]]
"""A budget outside the tree, such as an evaluation's, which the agent is never told of. It may wait or raise."""


def no_outer_budget(demand: Demand) -> AbstractAsyncContextManager[Claim]:
    return nullcontext(Claim(demand.output_tokens))


@dataclass(eq=False, slots=True)
class Account:
    session: str
    parent: "Account | None"
    limit: Amount
    spent: Amount = field(default_factory=Amount)
    """By the session and its descendants."""
    _reservations: list[Reservation] = field(default_factory=list)
    _released: asyncio.Event = field(default_factory=asyncio.Event)

    def lineage(self) -> Iterator["Account"]:
        account: Account | None = self
        while account:
            yield account
            account = account.parent

    def book(self, amount: Amount) -> None:
        for account in self.lineage():
            account.spent = account.spent.plus(amount)

    async def reserve(self, ask: Callable[[], Demand]) -> Reservation:
        """Set aside the most that a call can use. `ask` is asked again after each wait, as estimates improve.

        A call that might not fit waits for those in flight, which rarely use all they reserved. Once none is
        left it goes by its estimate, with its output clamped to what remains; if that is too little,
        LimitReached is raised. So only one call at a time can be out by the error of an estimate.
        """
        demand = ask()
        while busy := next(
            (a for a in self.lineage() if a._reservations and a._lacks(demand.at_worst())), None
        ):
            busy._released.clear()
            await busy._released.wait()
            demand = ask()
        output = demand.output_tokens
        for account in self.lineage():
            if account._lacks(demand.at(output)):
                output = account._clamp(demand, output)
        reservation = Reservation(demand._replace(output_tokens=output).at_worst(), output)
        for account in self.lineage():
            account._reservations.append(reservation)
        return reservation

    def release(self, reservation: Reservation) -> None:
        for account in self.lineage():
            account._reservations.remove(reservation)
            account._released.set()

    def has_room_for(self, amount: Amount) -> bool:
        return not any(account._lacks(amount) for account in self.lineage())

    def describe(self, kind: str) -> str:
        """How much of one limit is used, such as "9,500 of 10,000 tokens"."""
        spent, limit = getattr(self.spent, kind), getattr(self.limit, kind)
        if kind == "cost":
            return f"{format_dollars(spent)} of {format_dollars(limit)}"
        return f"{spent:,.0f} of {limit:,.0f} {kind}"

    def _lacks(self, amount: Amount) -> Limit | None:
        """The name of a limit that `amount` would pass."""
        for index, limit in enumerate(self.limit):
            if limit < math.inf and amount[index]:
                held = sum(reservation.amount[index] for reservation in self._reservations)
                if self.spent[index] + held + amount[index] > limit:
                    return cast(Limit, Amount._fields[index])
        return None

    def _clamp(self, demand: Demand, output: int) -> int:
        fits, too_much = min(_LEAST_OUTPUT, output), output
        if kind := self._lacks(demand.at(fits)):
            rest = ", and the next call would not fit" if kind in ("tokens", "cost") else ""
            raise LimitReached(self.session, kind, f"Limit reached: {self.describe(kind)} used{rest}.")
        while too_much - fits > 1:
            middle = (fits + too_much) // 2
            fits, too_much = (fits, middle) if self._lacks(demand.at(middle)) else (middle, too_much)
        return fits
