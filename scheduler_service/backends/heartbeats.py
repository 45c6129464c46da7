"""Shares heartbeats between processes. They are too frequent to go through the fleet's lock."""

import threading
from collections.abc import Callable

from scheduler_service.backends.base import FleetStore
from scheduler_service.model.fleet import CLOCK_SKEW_SECONDS
from scheduler_service.model.values import fold

_POLL_SECONDS = 1.0


class Heartbeats:
    def __init__(self, store: FleetStore, clock: Callable[[], float]) -> None:
        self._store, self._clock = store, clock
        self._untaken: dict[str, float] = {}
        self._unsaved: dict[str, float] = {}
        self._saved_at = self._polled_at = 0.0
        self._lock = threading.Lock()

    def add(self, host: str) -> None:
        """Store a lone heartbeat at once. Those that come close together are stored together."""
        now = self._clock()
        with self._lock:
            self._untaken[fold(host)] = self._unsaved[fold(host)] = now
        if abs(now - self._saved_at) >= _POLL_SECONDS / 2:
            self._save(now)

    def poll(self) -> None:
        """Read the heartbeats that other processes have stored, at most once a second."""
        now = self._clock()
        if abs(now - self._polled_at) >= _POLL_SECONDS:
            self._save(now)
            polled = self._store.heartbeats(min(now, self._polled_at) - CLOCK_SKEW_SECONDS)
            self._polled_at = now
            with self._lock:
                for host, moment in polled.items():
                    if moment <= now + CLOCK_SKEW_SECONDS or host not in self._untaken:
                        self._untaken[host] = max(moment, self._untaken.get(host, moment))

    def take(self) -> dict[str, float]:
        """Return the time of each host's heartbeat, for those heard since the last call."""
        with self._lock:
            heard, self._untaken = self._untaken, {}
        return heard

    def start_over(self) -> None:
        """Make the next poll read every heartbeat again."""
        self._polled_at = 0.0

    def _save(self, now: float) -> None:
        with self._lock:
            unsaved, self._unsaved = self._unsaved, {}
        if unsaved:
            self._saved_at = now
            self._store.record_heartbeats(unsaved)
