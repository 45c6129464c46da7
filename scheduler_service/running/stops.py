"""The ways in which a run ends, and the pace at which it waits."""

import time
from collections.abc import Iterator
from typing import Literal

Result = Literal["finished", "paused", "blocked", "outdated", "failed", "interrupted"]

_FIRST_PAUSE_SECONDS = 0.02
_SLOWING = 1.3


class Stop(Exception):
    """Ends a run before its plan is finished. Its text says why, and what to do next."""

    def __init__(self, result: Result, message: str) -> None:
        super().__init__(message)
        self.result = result


def looks(longest_pause: float) -> Iterator[float]:
    """Yield the seconds since the first look, for ever, with growing pauses in between."""
    began, pause = time.monotonic(), min(_FIRST_PAUSE_SECONDS, longest_pause)
    while True:
        yield time.monotonic() - began
        time.sleep(pause)
        pause = min(pause * _SLOWING, longest_pause)
