"""Web search, which the host carries out with the user's key."""

from .calling import ask


async def websearch(
    query: str, *, max_output: int = 8192, timeout: float | None = None, num_results: int | None = None
) -> str:
    """Search the web. Returns numbered results, each a title, an address and an extract.

    By default it gives 5 results and waits 45 s. The text is cut at `max_output` characters.
    """
    given = {"max_output": max_output, "timeout": timeout, "num_results": num_results}
    return str(
        await ask("websearch", query=query, **{key: each for key, each in given.items() if each is not None})
    )
