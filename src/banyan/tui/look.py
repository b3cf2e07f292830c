"""How things are drawn. Only the terminal's own 16 colours are used, so any light or dark scheme suits."""

import re
from collections.abc import Iterable, Sequence

from rich.console import Console, RenderableType
from rich.segment import Segment
from rich.text import Text
from rich.theme import Theme
from textual.strip import Strip

from banyan.core.display import harmless
from banyan.core.results import Condition
from banyan.core.units import format_dollars

ACCENT, MUTED, GOOD, BAD, WARNING, INFO = "green", "dim", "green", "red", "yellow", "cyan"
TONES = {"plain": "", "good": GOOD, "warning": WARNING, "bad": BAD}
CONDITIONS: dict[Condition, tuple[str, str]] = {
    "needs_you": ("!", f"bold {WARNING}"),
    "running": ("●", GOOD),
    "waiting": ("◐", INFO),
    "failed": ("✗", BAD),
    "idle": ("○", ""),
    "inactive": ("·", MUTED),
}
"""A mark and a style for each. The mark is enough without colour."""

_COLOURING = re.compile(r"\x1b\[[0-9;]*[mK]")
_MARKDOWN = {
    **dict.fromkeys(("h1", "h2", "h3", "h4", "table.header"), "bold"),
    **dict.fromkeys(("item.bullet", "item.number", "table.border", "block_quote"), MUTED),
    **dict.fromkeys(("code_block", "list", "link"), "none"),
    "code": INFO,
    "link_url": "underline",
}
_console = Console(theme=Theme({f"markdown.{name}": style for name, style in _MARKDOWN.items()}))


def plain(text: str, style: str = "") -> Text:
    """Anyone's text, with no markup and no control over the terminal."""
    return Text(harmless(text).expandtabs(4), style)


def as_printed(output: str) -> list[str]:
    """A program's lines as a terminal would leave them, less their colours."""
    rows = _COLOURING.sub("", output).rstrip().split("\n") if output.strip() else []
    return [row.rstrip("\r").rpartition("\r")[2] for row in rows]


def wrap(
    content: RenderableType, width: int, first: Text | str = "", rest: Text | str | None = None
) -> list[Strip]:
    """`content` in lines of at most `width`, the first after `first` and the others after `rest`."""
    head = _strip(first)
    tail = _strip(" " * head.cell_length if rest is None else rest)
    options = _console.options.update(width=max(width - head.cell_length, 4), markup=False, highlight=False)
    rows = _console.render_lines(content, options, pad=False)
    return [Strip.join([tail if number else head, _safe(row)]) for number, row in enumerate(rows)]


def line(left: Text | str, width: int, right: Text | str = "") -> Strip:
    """One line, with `right` at its end. `left` is cut to fit."""
    start, end = _strip(left), _strip(right)
    room = max(width - end.cell_length - (2 if end.cell_length else 0), 1)
    if start.cell_length > room:
        start = Strip.join([start.crop(0, room - 1), _strip(Text("…", MUTED))])
    return Strip.join([start, _strip(" " * (width - start.cell_length - end.cell_length)), end])


def column(text: Text, width: int) -> Text:
    text.truncate(width, overflow="ellipsis")
    text.align("left", width)
    return text


def _strip(text: Text | str) -> Strip:
    text = Text(text) if isinstance(text, str) else text
    segments = Segment.apply_style(text.render(_console), _console.get_style(text.style or "none"))
    return _safe(Segment(each.text.replace("\n", " "), each.style) for each in segments)


def _safe(segments: Iterable[Segment]) -> Strip:
    """All that is drawn passes through here, including what Markdown has decoded from entities."""
    return Strip(
        [Segment(harmless(each.text), each.style or _console.get_style("none")) for each in segments]
    )


def dotted(parts: Iterable[Text | str]) -> Text:
    texts = [plain(part, MUTED) if isinstance(part, str) else part for part in parts if part]
    return Text.assemble((" · ", MUTED)).join(texts)


def hints(pairs: Sequence[tuple[str, str]], width: int) -> Text:
    """As many of these keys, with what they do, as fit."""
    shown = Text()
    for key, meaning in pairs:
        longer = Text.assemble(shown, "  " if shown else "", key, (f" {meaning}", MUTED))
        if longer.cell_len <= width:
            shown = longer
    return shown


def compact(number: float) -> str:
    for scale, unit in ((1e9, "B"), (1e6, "M"), (1e3, "k")):
        if number >= scale * 0.9995:
            return f"{number / scale:.3g}{unit}"
    return f"{number:.0f}"


def dollars(amount: float | None) -> str:
    """Nothing, if it is unknown."""
    return "" if amount is None else format_dollars(amount)
