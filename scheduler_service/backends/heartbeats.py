"""Shares heartbeats between processes. They are too frequent to go through the fleet's lock.

Each poll looks several seconds back, as clocks differ. So that it does not read the same thousands
of rows each time, heartbeats that are stored together are given one date, by which later polls
leave out the whole batch.
"""

import threading
from collections import Counter
from collections.abc import Callable

from scheduler_service.backends.base import FleetStore
from scheduler_service.model.fleet import CLOCK_SKEW_SECONDS
from scheduler_service.model.values import fold

_POLL_SECONDS = 1.0
_SAVE_SECONDS = 0.5
_LEAST_BATCH = 10  # Fewer heartbeats than this are cheap to read again.


class Heartbeats:
    """Holds one process's heartbeats until they are stored, and until its state takes them."""

    def __init__(self, store: FleetStore, clock: Callable[[], float]) -> None:
        self._store, self._clock = store, clock
        self._untaken: dict[str, float] = {}
        self._unsaved: dict[str, float] = {}
        self._known_batches: set[float] = set()
        self._saved_at = self._asked_at = self._polled_at = 0.0
        self._lock = threading.Lock()

    def add(self, host: str) -> None:
        """Store a lone heartbeat at once. Those that come close together are stored together."""
        self._save_if_due(self._remember(host))

    def add_at_once(self, host: str) -> bool:
        """Keep a heartbeat in memory, without waiting for the database.

        Twice a second this returns False. The caller must then give the same heartbeat to ``add``,
        which stores all that have been kept.
        """
        now = self._remember(host)
        if min(abs(now - self._saved_at), abs(now - self._asked_at)) < _SAVE_SECONDS:
            return True
        self._asked_at = now
        return False

    def _remember(self, host: str) -> float:
        now = self._clock()
        with self._lock:
            self._untaken[fold(host)] = self._unsaved[fold(host)] = now
        return now

    def poll(self) -> None:
        """Read the heartbeats that other processes have stored, at most once a second."""
        now = self._clock()
        if abs(now - self._polled_at) >= _POLL_SECONDS:
            self._save_if_due(now)
            since = min(now, self._polled_at) - CLOCK_SKEW_SECONDS
            with self._lock:
                self._known_batches = {date for date in self._known_batches if date > since}
                known = list(self._known_batches)
            polled = self._store.heartbeats(since, known)
            self._polled_at = now
            with self._lock:
                # One that is dated too far ahead may be passed over now, and so must be read again.
                dates = Counter(m for m in polled.values() if m <= now + CLOCK_SKEW_SECONDS)
                self._known_batches.update(d for d, n in dates.items() if n >= _LEAST_BATCH)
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
        with self._lock:
            self._polled_at, self._known_batches = 0.0, set()

    def _save_if_due(self, now: float) -> None:
        if abs(now - self._saved_at) < _SAVE_SECONDS:
            return
        with self._lock:
            unsaved, self._unsaved = self._unsaved, {}
            latest = max(unsaved.values(), default=now)
            batch = [host for host, moment in unsaved.items() if latest - moment <= _POLL_SECONDS]
            if len(batch) >= _LEAST_BATCH:
                unsaved.update(dict.fromkeys(batch, latest))
                self._known_batches.add(latest)
        if unsaved:
            self._saved_at = now
            self._store.record_heartbeats(unsaved)
