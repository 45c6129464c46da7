"""Notices that this process was frozen, as by SIGSTOP or by the pausing of its machine.

Calls go on arriving meanwhile, and are read only afterwards. Their callers may have given up on
them, had them served by another worker, and moved on.
"""

from collections.abc import Callable

_FROZEN_SECONDS = 2.0  # A longer gap than this between two ticks is a freeze.
_BACKLOG_SECONDS = 5.0  # After a freeze, the calls that piled up are read within this time.


class FreezeWatch:
    def __init__(self, clock: Callable[[], float]) -> None:
        self._clock = clock
        self._ticked_at: float | None = None
        self._last = (0.0, 0.0)

    def tick(self) -> None:
        """Show that the process is running. Call this more than once a second."""
        self._last, self._ticked_at = self.recent(), self._clock()

    def recent(self) -> tuple[float, float]:
        """Return the start and end of a freeze that has just ended, or else two zeros."""
        ticked_at, now = self._ticked_at, self._clock()
        if ticked_at is not None and now - ticked_at > _FROZEN_SECONDS:
            return ticked_at, now
        return self._last if now - self._last[1] < _BACKLOG_SECONDS else (0.0, 0.0)
