"""Turns calls away when they have long been coming faster than they can be served."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

from scheduler_service.exceptions import Unavailable


class Admission:
    """A burst waits for its turn. After ``patience`` seconds of that, the excess fails at once."""

    def __init__(self, places: int, patience: float) -> None:
        self._places = threading.Semaphore(places)
        self._patience = patience
        self._full_since: float | None = None
        self._waiting = 0
        self._lock = threading.Lock()

    @contextmanager
    def place(self) -> Iterator[None]:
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
