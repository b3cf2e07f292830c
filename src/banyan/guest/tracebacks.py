"""Short, plain tracebacks, without the harness's own frames."""

import asyncio
import os
from traceback import FrameSummary, StackSummary, TracebackException

import IPython

CELL_PREFIX = "<cell "
_HARNESS = tuple(os.path.dirname(file) + os.sep for file in (__file__, IPython.__file__))
_FIRST_FRAMES, _LAST_FRAMES = 3, 5
_HINTS = {
    "cannot be called from a running event loop": "A loop is already running here: write `await main()`.",
    "event loop is already running": "A loop is already running here: write `await main()`.",
    "another loop is running": "A loop is already running here: write `await main()`.",
    "EOF when reading a line": "Nobody can type here: stdin is closed.",
    "'coroutine' object": "Is an `await` missing?",
}


def describe(error: BaseException) -> str:
    summary = TracebackException.from_exception(error, lookup_lines=False, compact=True)
    if isinstance(error, KeyboardInterrupt | asyncio.CancelledError):
        # Where the cell was is what matters, and not how the library below it waits.
        frames = [frame for frame in summary.stack if frame.filename.startswith(CELL_PREFIX)]
        return "".join(["Stopped at:\n", *_shorten(frames).format()]).rstrip() if frames else "Stopped."
    queue = [summary]
    for each in queue:
        each.stack = _shorten(list(each.stack))
        queue.extend(filter(None, [each.__cause__, each.__context__, *(each.exceptions or ())]))
    lines = ["".join(summary.format()).rstrip()]
    if isinstance(error, SystemExit):
        lines.append("This ended only the cell. The kernel and its variables are still here.")
    elif isinstance(error, RuntimeError | EOFError | TypeError | AttributeError):
        lines.extend(hint for sign, hint in _HINTS.items() if sign in str(summary))
    return "\n".join(lines)


def _shorten(frames: list[FrameSummary]) -> StackSummary:
    """Frames are made anew, without columns, so that no rows of carets are drawn."""
    kept = []
    in_harness = False
    for frame in frames:
        # The standard library's frames count as the harness's when the harness called them.
        in_harness = frame.filename.startswith(_HARNESS) or (in_harness and _is_standard(frame.filename))
        if not in_harness:
            kept.append(FrameSummary(frame.filename, frame.lineno, frame.name, lookup_line=False))
    if (extra := len(kept) - _FIRST_FRAMES - _LAST_FRAMES) > 1:
        kept[_FIRST_FRAMES:-_LAST_FRAMES] = [FrameSummary("...", 0, f"{extra} more frames", line="")]
    return StackSummary.from_list(kept)


def _is_standard(filename: str) -> bool:
    return filename.startswith((os.path.dirname(os.__file__), "<frozen ")) and "site-packages" not in filename
