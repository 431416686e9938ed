"""Messages on a socket. A large buffer is sent from where it lies, and read into its final place.

A message is the sizes of its parts, a pickle, and the pickle's out-of-band buffers.
"""

import pickle
import socket
import struct
from collections import deque
from collections.abc import Iterator
from typing import Any

from .._base.heap import expect_large_blocks
from .._base.nothing import NOTHING

_HEAD = struct.Struct("QQ")  # the pickle's size, and the number of buffers
_NO_SIGPIPE = getattr(socket, "MSG_NOSIGNAL", 0)


class Pipe:
    """Each step is one system call, and keeps its place. So the socket may block or not."""

    def __init__(self, sock: socket.socket) -> None:
        expect_large_blocks()
        self.socket = sock
        self.unsent: deque[memoryview] = deque()
        self._parts = _messages()
        self._space: memoryview = next(self._parts)

    def post(self, message: object) -> None:
        buffers: list[pickle.PickleBuffer] = []
        body = pickle.dumps(message, 5, buffer_callback=buffers.append)
        views = [buffer.raw() for buffer in buffers]
        sizes = struct.pack(f"{len(views)}Q", *map(len, views))
        self.unsent += (memoryview(_HEAD.pack(len(body), len(views)) + sizes + body), *views)

    def send_some(self) -> None:
        sent = self.socket.send(self.unsent[0], _NO_SIGPIPE)
        if rest := self.unsent.popleft()[sent:]:
            self.unsent.appendleft(rest)

    def receive_some(self) -> Any:
        """Return a message if this completes one, or else NOTHING."""
        if not (count := self.socket.recv_into(self._space)):
            raise ConnectionResetError("the other process has gone")
        self._space = self._space[count:]
        while not self._space:
            if not isinstance(part := next(self._parts), memoryview):
                self._space = next(self._parts)
                return part
            self._space = part
        return NOTHING


def _messages() -> Iterator[Any]:
    """Yield each space that must be filled, and after a message's last, the message."""
    while True:
        yield (head := _space(_HEAD.size))
        body_size, count = _HEAD.unpack(head)
        sizes = struct.Struct(f"{count}Q")
        yield (body := _space(sizes.size + body_size))
        buffers = [_space(size) for size in sizes.unpack_from(body)]
        yield from buffers
        yield pickle.loads(body[sizes.size :], buffers=buffers)
        del body, buffers


def _space(size: int) -> memoryview:
    return memoryview(bytearray(size))
