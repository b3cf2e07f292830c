"""Checking data against a JSON Schema, in a helper process and within a time limit."""

import asyncio
import json
from collections.abc import Callable
from typing import Any

from banyan.core import json_schemas
from banyan.core.errors import UsageError
from banyan.core.offload import offload
from banyan.core.settings import MOST_SCHEMA_CHARS
from banyan.runtime.state.tree import Session

_MOST_CHECKING_S = 3


class _Checking(asyncio.Lock):
    """A tree checks one reply at a time, so that it needs only one helper process."""


async def check_setting(text: str) -> None:
    """For a schema that a person gives, before there is a session."""
    try:
        await offload(json_schemas.check, json.loads(text), cpu_s=_MOST_CHECKING_S)
    except TimeoutError:
        raise UsageError(f"Reading the schema took over {_MOST_CHECKING_S} s. Simplify it.") from None


class Schema:
    def __init__(self, session: Session, schema: dict[str, Any]) -> None:
        self.data, self.text = schema, json.dumps(schema, ensure_ascii=False)
        self._turn = session.tree.root.state(_Checking)
        self._is_too_slow = False

    async def check(self) -> None:
        if len(self.text) > MOST_SCHEMA_CHARS:
            raise UsageError(f"`schema` can take {MOST_SCHEMA_CHARS:,} characters as JSON.")
        await self._run(json_schemas.check, self.data)

    async def parse(self, text: str) -> Any:
        return await self._run(json_schemas.parse, text, self.data)

    async def fitted(self, answer: Any) -> Any:
        return await self._run(json_schemas.fitted, answer, self.data)

    def require_quick(self) -> None:
        """Once a check has run out of time, no more is spent on this schema."""
        if self._is_too_slow:
            raise UsageError(
                f"Checking a reply against `schema` took over {_MOST_CHECKING_S} s. Simplify the schema: "
                "a `pattern` with nested repeats, such as (a+)*, can take for ever."
            )

    async def _run(self, function: Callable[..., Any], *arguments: object) -> Any:
        async with self._turn:
            self.require_quick()
            try:
                return await offload(function, *arguments, cpu_s=_MOST_CHECKING_S)
            except TimeoutError:
                self._is_too_slow = True
        self.require_quick()
