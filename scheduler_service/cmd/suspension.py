"""Keeps Ctrl-Z from suspending a command while it holds the fleet's lock."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def deferred() -> Iterator[None]:
    """Suspend only when the block ends, since every other writer would be kept waiting."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    asked: list[int] = []
    usual = signal.signal(signal.SIGTSTP, lambda number, _: asked.append(number))
    try:
        yield
    finally:
        signal.signal(signal.SIGTSTP, usual)
        if asked:
            signal.raise_signal(signal.SIGTSTP)
