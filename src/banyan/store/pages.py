"""Mending the pages of a SQLite file that hold no rows, but without which many rows cannot be reached.

The layout is that of https://www.sqlite.org/fileformat.html.
"""

import re
import struct
from collections import defaultdict
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

PAGE_BYTES = 4096
_INNER_INDEX, _INNER_TABLE, _TABLE_LEAF = 2, 5, 13
_CHILD_PAGE = 5
_MOST_DEPTH = 20
_UNSOUND = ValueError, IndexError, struct.error
_MAPPED = PAGE_BYTES // 5
_TOP_OF_EVENTS = 3
_ENTRY_OF_A_TOP = b"\1\0\0\0\0"
"""How the map begins, since the page after it is the top of a table."""
_START_OF_AN_EVENT = re.compile(rb'.{1,150}?([a-z_]+)\{"type":"\1"', re.DOTALL)
"""Its row has its type, and then its body, which begins with the type again."""


def rebuilt_inner_pages(path: Path) -> dict[int, bytes]:
    """By offset, a new page for each lost one that led to a table's rows.

    Auto-vacuum keeps a map of each page's parent, which still knows what was under a lost page.
    """
    children: dict[int, list[int]] = defaultdict(list)
    count = path.stat().st_size // PAGE_BYTES
    with open(path, "rb") as file:
        for number in range(2, count + 1, _MAPPED + 1):
            entries = struct.iter_unpack(">BI", _page(file, number)[: _MAPPED * 5])
            for child, (kind, parent) in enumerate(entries, number + 1):
                if kind == _CHILD_PAGE and child <= count and 1 < parent <= count:
                    children[parent].append(child)
        if count > _TOP_OF_EVENTS and not _page(file, 2).startswith(_ENTRY_OF_A_TOP):  # The map is lost too.
            children[_TOP_OF_EVENTS] = _unreachable_events(file, count)
        lost = [each for each in children if _page(file, each)[0] not in (_INNER_INDEX, _INNER_TABLE)]
        rebuilt = {(each - 1) * PAGE_BYTES: _inner_page(file, children[each]) for each in lost}
    return {offset: page for offset, page in rebuilt.items() if page}


def _unreachable_events(file: BinaryIO, count: int) -> list[int]:
    """The pages that lead to events, and that no page after the table's top leads to."""
    found, reached = [], set[int]()
    for number in range(_TOP_OF_EVENTS + 1, count + 1):
        with suppress(*_UNSOUND):
            if (number - 2) % (_MAPPED + 1) and _START_OF_AN_EVENT.match(_first_cell(file, number)):
                found.append(number)
                reached.update(_pages_under(_page(file, number)))
    return [each for each in found if each not in reached]


def _inner_page(file: BinaryIO, children: list[int]) -> bytes | None:
    """None unless every child is a sound page of a table, since the rows of one left out would go unnoticed."""
    try:
        rows, pages = zip(*sorted((_first_row(file, child), child) for child in children), strict=True)
    except _UNSOUND:
        return None
    cells = [struct.pack(">I", page) + _varint(row - 1) for page, row in zip(pages, rows[1:], strict=False)]
    start, offsets = PAGE_BYTES, []
    for cell in cells:
        offsets.append(start := start - len(cell))
    if start < 12 + 2 * len(cells):
        return None
    header = struct.pack(f">BHHHBI{len(cells)}H", _INNER_TABLE, 0, len(cells), start, 0, pages[-1], *offsets)
    return header.ljust(start, b"\0") + b"".join(reversed(cells))


def _first_row(file: BinaryIO, number: int) -> int:
    cell = _first_cell(file, number)
    _, after_size = _read_varint(cell, 0)
    return _read_varint(cell, after_size)[0]


def _first_cell(file: BinaryIO, number: int) -> bytes:
    """Its page, from where the first row at or under this page starts."""
    for _ in range(_MOST_DEPTH):
        page = _page(file, number)
        if page[0] == _TABLE_LEAF:
            return page[struct.unpack_from(">H", page, 8)[0] :]
        number = _pages_under(page)[0]
    raise ValueError("not a page of a table")


def _pages_under(page: bytes) -> list[int]:
    if page[0] != _INNER_TABLE:
        return []
    cells, last = struct.unpack_from(">H3xI", page, 3)
    offsets = struct.unpack_from(f">{cells}H", page, 12)
    return [*(struct.unpack_from(">I", page, at)[0] for at in offsets), last]


def _page(file: BinaryIO, number: int) -> bytes:
    file.seek(max(number - 1, 0) * PAGE_BYTES)
    return file.read(PAGE_BYTES)


def _read_varint(page: bytes, at: int) -> tuple[int, int]:
    value = 0
    while page[at] & 128:
        value, at = (value | page[at] & 127) << 7, at + 1
    return value | page[at], at + 1


def _varint(value: int) -> bytes:
    higher = range((value.bit_length() - 1) // 7 * 7, 0, -7)
    return bytes([*(value >> shift & 127 | 128 for shift in higher), value & 127])
