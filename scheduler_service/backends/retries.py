"""Runs an operation again when the database interrupts it."""

import random
import time
from collections.abc import Callable
from typing import TypeVar

from scheduler_service.backends.base import Conflict, Interrupted

R = TypeVar("R")

CONFLICT_SECONDS = 10.0
_FIRST_PAUSE_SECONDS = 0.005
_LONGEST_PAUSE_SECONDS = 0.1


def persist(operation: Callable[[int], R], attempts: int) -> R:
    """Return the result of the first attempt that is not interrupted.

    After a dropped connection the next attempt starts at once, so a database that is down fails
    all the ``attempts`` quickly. The operation is told how many have been lost in that way.

    A conflict shows that the database is working. It is therefore retried for ``CONFLICT_SECONDS``
    however many attempts that takes, with random pauses that put the rivals out of step.
    """
    drops = conflicts = 0
    deadline, pause = 0.0, _FIRST_PAUSE_SECONDS
    while True:
        try:
            return operation(drops)
        except Conflict:
            conflicts += 1
            deadline = deadline or time.monotonic() + CONFLICT_SECONDS
            if conflicts >= attempts and time.monotonic() >= deadline:
                raise
            time.sleep(random.uniform(0, pause))
            pause = min(2 * pause, _LONGEST_PAUSE_SECONDS)
        except Interrupted:
            drops += 1
            if drops >= attempts:
                raise
