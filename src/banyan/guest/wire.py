"""The two protocols that the host speaks: with a kernel, and with a fork server."""

import struct
from enum import IntEnum

# Host and kernel exchange frames: a header (magic, kind, id, length of the body) and a JSON body.
HEADER = struct.Struct("!4sBQQ")
MAGIC = b"\x89BYN"
MAX_BODY_BYTES = 1 << 30


class Kind(IntEnum):
    CALL = 1  # [name, payload]. Either side may call; the answer has the same id.
    RESULT = 2  # any value
    ERROR = 3  # a message
    TIMEOUT = 4  # a message
    CANCEL = 5  # from the kernel: nobody awaits this call any more
    PROBE = 6  # from the host: is the cell waiting for me? The kernel echoes it to say yes.


ATTACH_IMAGE = "image.attach"
"""The one request that the kernel's handle answers by itself."""

# The host sends a fork server one byte with a new kernel's descriptors. The server sends reports:
# (FORKED, pid, 0) or (REFUSED, 0, errno) for each request in order, and (EXITED, pid, return code).
REPORT = struct.Struct("!Bii")
FORKED, REFUSED, EXITED = range(3)


def header(kind: Kind, number: int, size: int) -> bytes:
    return HEADER.pack(MAGIC, kind, number, size)
