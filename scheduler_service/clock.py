"""The daemon's clock, which rides out a jump of the system's clock."""

import threading
import time
from collections.abc import Callable

from oslo_log import log

LOG = log.getLogger(__name__)

HOLD_SECONDS = 300.0
_JITTER_SECONDS = 2.0


def _uptime() -> float:
    """Return a monotonic time that, where the system allows, also counts a suspension."""
    return time.clock_gettime(getattr(time, "CLOCK_BOOTTIME", time.CLOCK_MONOTONIC))


class SteadyClock:
    """Tells the time by the system's clock, but follows a step only once the step has lasted.

    Until then it counts on from the old time, using the monotonic clock. An *offset* is the time of
    day less the monotonic time, so it changes only when the system's clock is stepped.
    """

    def __init__(
        self, wall: Callable[[], float] = time.time, monotonic: Callable[[], float] = _uptime
    ) -> None:
        self._wall, self._monotonic = wall, monotonic
        self._offset = wall() - monotonic()
        self._step: tuple[float, float] | None = None  # When it was first seen, and its offset.
        self._former: list[tuple[float, float]] = []  # When each offset was given up, and it.
        self._lock = threading.Lock()

    def __call__(self) -> float:
        with self._lock:
            ticks, wall = self._monotonic(), self._wall()
            if self._monotonic() - ticks > _JITTER_SECONDS / 2:  # We stalled between the readings.
                return self._monotonic() + self._offset
            if abs(wall - ticks - self._offset) > _JITTER_SECONDS:
                self._consider(ticks, wall - ticks)
            else:
                if self._step:
                    LOG.info("The system's clock has returned to the right time")
                self._step, self._offset = None, wall - ticks
            return ticks + self._offset

    def _consider(self, ticks: float, offset: float) -> None:
        jump = offset - self._offset
        if not self._step or abs(offset - self._step[1]) > _JITTER_SECONDS:
            self._step = (ticks, offset)
            LOG.warning(
                "The system's clock has jumped by %+.0f s; ignoring that unless it lasts %.0f s",
                jump,
                HOLD_SECONDS,
            )
        elif ticks - self._step[0] >= HOLD_SECONDS:
            LOG.warning("The system's clock has stayed %+.0f s away; following it now", jump)
            self._former.append((ticks, self._offset))
            self._step, self._offset = None, offset

    def leap(self, span: float) -> float:
        """Return how far the steps of the last ``span`` seconds have put this clock ahead.

        A time that was noted within that span may look older than it is, by up to this much.
        """
        with self._lock:
            since = self._monotonic() - span
            return max([0.0, *(self._offset - old for at, old in self._former if at > since)])
