"""What a command has printed, in bounded memory."""

import codecs
from collections.abc import Callable

MAX_OUTPUT = 30_000


class Output:
    """Keeps the first third and the last two thirds of `limit` characters."""

    def __init__(self, limit: int, listener: Callable[[str], None] | None = None) -> None:
        self.listener = listener
        self._head_size = limit // 3
        self._tail_size = limit - self._head_size
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")
        self._head = ""
        self._tail: list[str] = []
        self._held = self._size = 0

    def feed(self, data: bytes) -> None:
        """No data means the end."""
        if text := self._decoder.decode(data, final=not data):
            room = self._head_size - len(self._head)
            self._head += text[:room]
            self._tail.append(text[room:])
            self._size += len(text)
            self._held += len(text)
            if self._held > 2 * self._tail_size:
                self._tail, self._held = [self._end()], self._tail_size
            if self.listener:
                self.listener(text)

    def take(self) -> str:
        """All that has come since the last call."""
        head, tail, size = self._head, self._end(), self._size
        self._head, self._tail, self._held, self._size = "", [], 0, 0
        lost = size - len(head) - len(tail)
        return f"{head}\n[... {lost:,} characters left out ...]\n{tail}" if lost else head + tail

    def _end(self) -> str:
        return "".join(self._tail)[-self._tail_size :]
