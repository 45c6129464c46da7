"""Refuses calls during a lasting overload, so that callers fail at once instead of timing out."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

from scheduler_service.exceptions import Unavailable


class Admission:
    """Lets at most ``places`` calls run at once.

    Further calls wait for a place, so a short burst is served in full. Once there has been a queue
    for ``patience`` seconds, a call that finds no free place fails at once.
    """

    def __init__(self, places: int, patience: float) -> None:
        self._places = threading.Semaphore(places)
        self._patience = patience
        self._full_since: float | None = None
        self._waiting = 0
        self._lock = threading.Lock()

    @contextmanager
    def place(self) -> Iterator[None]:
        """Hold a place while the block runs, or raise ``Unavailable``."""
        if not self._enter():
            raise Unavailable("the scheduler is overloaded: try again later")
        try:
            yield
        finally:
            self._places.release()

    def _enter(self) -> bool:
        with self._lock:
            if not self._waiting and self._places.acquire(blocking=False):
                self._full_since = None
                return True
            since = self._full_since = self._full_since or time.monotonic()
            self._waiting += 1
        admitted = self._places.acquire(timeout=max(since + self._patience - time.monotonic(), 0))
        with self._lock:
            self._waiting -= 1
        return admitted
