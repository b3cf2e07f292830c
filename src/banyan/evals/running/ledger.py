"""The overall budget. The driver keeps a ledger, and each model call anywhere first takes a hold on it."""

import asyncio
import math
from collections.abc import AsyncIterator, Callable, Iterable
from contextlib import asynccontextmanager
from itertools import count

from banyan.core.errors import BanyanError, LimitReached
from banyan.core.usage import Tokens, Usage
from banyan.evals.results import Slot, SpendingLine
from banyan.evals.running.handover import AttemptOutcome, Bid, DriverLink, Hold
from banyan.models.budget import Account, Amount, Claim, Demand, Reservation

# The budget's last call goes by an estimate of its input, so the part that no server has counted is padded.
_MARGIN = 0.25


class Ledger:
    def __init__(
        self,
        max_tokens: int | None,
        max_cost: float | None,
        write: Callable[[SpendingLine], None] = lambda entry: None,
        earlier: Iterable[SpendingLine] = (),
    ) -> None:
        limits = (math.inf if each is None else each for each in (max_tokens, max_cost, None, None))
        self.account, self.write = Account("evaluation", None, Amount(*limits)), write
        self.spent = Usage()
        self.ran_out = False
        for entry in earlier:
            self.book(entry.usage)

    def book(self, usage: Usage) -> None:
        self.spent += usage
        self.account.book(Amount.of(usage))


class LedgerLink:
    """One attempt's dealings with the ledger."""

    def __init__(
        self, ledger: Ledger, attempt: str, slot: Slot, save: Callable[[AttemptOutcome], None] | None
    ) -> None:
        self._ledger, self._attempt, self._slot, self._save = ledger, attempt, slot, save
        self._calls = count(1)
        self._open: dict[int, tuple[Reservation, Usage]] = {}
        self.spent = Usage()
        self.reply: AttemptOutcome | None = None
        self.spent_on_scoring = Usage()

    def keep_reply(self, outcome: AttemptOutcome) -> None:
        self.reply = outcome
        if self._save:
            self._save(outcome)

    async def hold(self, bid: Bid) -> Hold | str:
        account = self._ledger.account

        def cost_usd(tokens: Tokens) -> float | None:
            if bid.input_price is None or bid.output_price is None:
                return None
            return tokens.input * bid.input_price + tokens.output * bid.output_price

        if bid.input_price is None and account.limit.cost < math.inf:
            self._ledger.ran_out = True
            return "The evaluation has a cost limit, and a model's price is unknown. Give it with --price."
        size = bid.input_tokens + round(bid.guessed_tokens * _MARGIN)
        try:
            reservation = await account.reserve(
                lambda: Demand(size, bid.output_tokens, cost_usd, 0, 0, bid.guessed_tokens)
            )
        except LimitReached as limit:
            self._ledger.ran_out = True
            return f"The evaluation's budget ran out: {account.describe(limit.limit)} used."
        call, output = next(self._calls), reservation.output_tokens
        most = Usage(size, 0, output, cost_usd(Tokens(input=size, output=output)))
        self._open[call] = reservation, most
        self._write(call, most)
        return Hold(call, output)

    def settle(self, call: int, usage: Usage) -> None:
        reservation, _ = self._open.pop(call)
        self.spent += usage
        self._ledger.book(usage)
        self._ledger.account.release(reservation)
        if self.reply:
            self.spent_on_scoring += usage
        self._write(call, usage)

    def _write(self, call: int, usage: Usage) -> None:
        self._ledger.write(SpendingLine(self._attempt, self._slot, call, usage, self.reply is not None))

    def close(self) -> None:
        """A call that was never heard of again counts at its most."""
        for call, (_, most) in list(self._open.items()):
            self.settle(call, most)


class Meter:
    """The attempt's side: `claim` is the outer budget of its calls, and `spent` their running total."""

    def __init__(self, link: DriverLink) -> None:
        self._link = link
        self.spent = Usage()
        self.refusal: str | None = None
        """Set once the overall budget has refused a call or cut a reply short."""
        self.refused = asyncio.Event()

    @asynccontextmanager
    async def claim(self, demand: Demand) -> AsyncIterator[Claim]:
        held = self.refusal or await self._link.hold(_bid(demand))
        if isinstance(held, str):
            self._refuse(held)
            raise BanyanError(held)
        claim = Claim(held.output_tokens)
        try:
            yield claim
        finally:
            self.spent += claim.usage
            self._link.settle(held.call, claim.usage)
            if claim.hit_limit and held.output_tokens < demand.output_tokens:
                self._refuse("The evaluation's budget ran out in the middle of a reply.")

    def _refuse(self, reason: str) -> None:
        self.refusal = reason
        self.refused.set()


def _bid(demand: Demand) -> Bid:
    """Prices are taken at the call's largest, since some rise with the prompt's size."""
    size, output = max(1, demand.input_tokens + 3 * demand.guessed_tokens), max(1, demand.output_tokens)
    prompt, whole = (demand.cost_usd(Tokens(input=size, cache_write=size, output=n)) for n in (0, output))
    prices = (None, None) if prompt is None or whole is None else (prompt / size, (whole - prompt) / output)
    return Bid(demand.input_tokens, demand.guessed_tokens, demand.output_tokens, *prices)
