"""Background work whose expected failures are shown, and do not end the interface."""

from collections.abc import Awaitable, Callable

from textual.dom import DOMNode

from banyan.core.errors import BanyanError


def spawn(
    owner: DOMNode,
    work: Callable[[], Awaitable[object]],
    report: Callable[[str], None],
    group: str = "default",
    *,
    replaces: bool = False,
) -> None:
    """With `replaces`, the group's earlier work is cancelled."""

    async def guarded() -> None:
        try:
            await work()
        except (BanyanError, OSError) as error:
            report(str(error))

    owner.run_worker(guarded, group=group, exclusive=replaces)  # type: ignore[arg-type]
