"""The two ends of a stream that may be endless."""


class Ends:
    """Keeps the first and the last `limit` bytes that it is given."""

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._head = bytearray()
        self._tail = bytearray()
        self.size = 0

    def add(self, data: bytes) -> None:
        self.size += len(data)
        room = self._limit - len(self._head)
        self._head += data[:room]
        self._tail += data[room:]
        del self._tail[: -self._limit]

    @property
    def dropped(self) -> int:
        return self.size - len(self._head) - len(self._tail)

    def text(self) -> str:
        gap = f"\n[... {self.dropped:,} bytes were not kept ...]\n".encode() if self.dropped else b""
        return (self._head + gap + self._tail).decode(errors="replace")
