"""The string tokens of Python source as Python 3.12 sees them, whichever Python this is.

`tokenize` will not do: before 3.12 it takes an f-string for one string, and misses those in its fields.
"""

import re
from collections.abc import Iterator

_TOKEN = re.compile(
    r"""\#[^\n]*|(?P<prefix>[rbuf]{0,2})(?P<quote>'{3}|"{3}|'|")|\w+|[][(){}:]""", re.IGNORECASE
)


def openings(source: str) -> list[str]:
    """The prefix and opening quote of each string that is not an f-string."""
    found: list[str] = []
    try:
        _Scanner(source, found).code(in_field=False)
    except RecursionError:
        return []
    return found


class _Scanner:
    def __init__(self, source: str, found: list[str]) -> None:
        self._source, self._found, self._at = source, found, 0

    def code(self, in_field: bool) -> None:
        """Read to the end, or past the `}` or `:` that ends an f-string's expression."""
        depth = 0
        for token in self._matches(_TOKEN):
            if token["quote"]:
                self._string(token["prefix"], token["quote"])
            elif in_field and not depth and token[0] in ("}", ":"):
                return
            else:
                depth += (token[0] in ("(", "[", "{")) - (token[0] in (")", "]", "}"))

    def _string(self, prefix: str, quote: str) -> None:
        formatted = "f" in prefix.lower()
        if not formatted:
            self._found.append(prefix + quote)
        for piece in self._matches(re.compile(rf"\\[^{{]|\{{\{{?|{quote}")):
            if piece[0] == quote:
                return
            if formatted and piece[0] == "{":
                self.code(in_field=True)

    def _matches(self, pattern: re.Pattern[str]) -> Iterator[re.Match[str]]:
        while match := pattern.search(self._source, self._at):
            self._at = match.end()
            yield match
        self._at = len(self._source)
