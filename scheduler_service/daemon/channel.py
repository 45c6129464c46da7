"""The line between the supervisor and one child, on which neither ever waits for the other."""

import pickle
import socket
import struct
from contextlib import suppress
from multiprocessing import connection
from typing import Any

_LENGTH = struct.Struct("!I")
_READ_BYTES = 1 << 20


class Channel:
    """One end of the line. Each message is a whole state, so only the newest one matters.

    ``multiprocessing.Pipe`` would block on a peer that froze halfway through a message.
    """

    def __init__(self, end: socket.socket) -> None:
        end.setblocking(False)
        self._socket = end
        self._arriving = bytearray()
        self._leaving = b""
        self._next: Any = None
        self.is_open = True

    @classmethod
    def pair(cls) -> tuple["Channel", "Channel"]:
        one, other = socket.socketpair()
        return cls(one), cls(other)

    def fileno(self) -> int:
        return self._socket.fileno()

    def close(self) -> None:
        self.is_open = False
        self._socket.close()

    def wait(self, seconds: float) -> None:
        """Return when there is something to read, or after this long."""
        connection.wait([self._socket], seconds)

    def send(self, message: Any) -> None:
        """Send what fits now, in place of any message that is still waiting its turn."""
        self._next = message
        self._flush()

    def receive(self) -> Any:
        """Return the newest whole message, or ``None``. Also go on with any unfinished send."""
        self._flush()
        try:
            while data := self._socket.recv(_READ_BYTES):
                self._arriving += data
            self.close()
        except BlockingIOError:
            pass
        except OSError:
            self.close()
        newest = None
        while len(self._arriving) >= _LENGTH.size:
            end = _LENGTH.size + _LENGTH.unpack_from(self._arriving)[0]
            if len(self._arriving) < end:
                break
            newest = self._arriving[_LENGTH.size : end]
            del self._arriving[:end]
        return None if newest is None else pickle.loads(newest)

    def _flush(self) -> None:
        with suppress(OSError):  # The line is full, or else ``receive`` will find it closed.
            while self._leaving or self._next is not None:
                if not self._leaving:
                    body, self._next = pickle.dumps(self._next), None
                    self._leaving = _LENGTH.pack(len(body)) + body
                self._leaving = self._leaving[self._socket.send(self._leaving) :]
