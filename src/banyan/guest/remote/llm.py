"""Plain model calls, with no REPL and no history: `await llm(prompt)` and `await llm.map(prompts)`.

Much cheaper than a child. Use them to read, classify or summarise pieces of a long input.
"""

from collections.abc import Iterable
from typing import Any

from .calling import as_list, ask, make_callable

__all__ = ["map", "run"]


async def run(prompt: str, model: str | None = None, schema: Any = None) -> Any:
    """The model's reply to `prompt`. `llm(...)` is the same call.

    With `schema` (a JSON Schema, or a pydantic model class) the reply is checked and returned as data.
    """
    [reply] = await map([prompt], model, schema)
    if isinstance(reply, Exception):
        raise reply
    return reply


async def map(prompts: Iterable[str], model: str | None = None, schema: Any = None) -> list[Any]:
    """The replies to `prompts`, fetched concurrently, in order. A failed one is its exception, in place."""
    is_class = hasattr(schema, "model_json_schema")

    def unpack(reply: dict[str, Any]) -> Any:
        if "error" in reply:
            return RuntimeError(reply["error"])
        try:
            return schema.model_validate(reply["value"]) if is_class else reply["value"]
        except ValueError as error:
            return error

    replies = await ask(
        "llm",
        prompts=as_list(prompts, "prompts"),
        model=model,
        schema=schema.model_json_schema() if is_class else schema,
    )
    return [unpack(reply) for reply in replies]


make_callable(__name__, run)
