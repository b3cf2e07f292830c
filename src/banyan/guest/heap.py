"""Keeping a fork server's memory shared.

A kernel's first allocations would go into the gaps between the server's objects, one to a page, and each
such page would become its own copy. With the gaps filled, they go into a few fresh pages.
"""

import ctypes
import sys
from functools import partial

_MOST_BYTES_OF_A_SIZE = 1 << 19
_HALF_A_POOL = 8192
_MOST_C_BLOCKS = 20_000


def plug_holes() -> list[object]:
    """The gaps stay filled for as long as the result is kept."""
    plugs: list[object] = []
    for size in range(16, 513, 16):
        make = object if size == 16 else partial(complex, 1, 1) if size == 32 else partial(bytes, size - 33)
        in_a_row = last = 0
        for _ in range(_MOST_BYTES_OF_A_SIZE // size):
            plugs.append(plug := make())
            in_a_row, last = (in_a_row + size if id(plug) - last == size else 0), id(plug)
            if in_a_row > _HALF_A_POOL:  # Addresses follow each other only in a fresh pool.
                break
    if sys.platform == "linux":
        _plug_c_heap()
    return plugs


def _plug_c_heap() -> None:
    libc = ctypes.CDLL(None)
    if not hasattr(libc, "malloc_trim"):  # Only glibc has it, and only its heap is known to work so.
        return
    libc.malloc.restype = libc.sbrk.restype = ctypes.c_size_t
    libc.malloc_trim(0)
    end = libc.sbrk(0)
    for size in (8192, 1024, 128, 24):
        for _ in range(_MOST_C_BLOCKS):
            if libc.malloc(size) + size > end:
                break
