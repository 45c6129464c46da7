"""Chooses where to start reading fanout casts when ``rabbit_stream_fanout`` is set.

A stream keeps its messages after they are read. oslo.messaging starts at the last ones, however old
they are, and after a reconnection it goes on from where it stopped, however long ago that was. An
old cast would then undo whatever has changed since.
"""

import time
from datetime import UTC, datetime
from typing import Any

# The broker keeps an ordinary fanout queue for as long. A cast's receipt outlives this, so a cast
# that is read a second time has no effect.
CATCH_UP_SECONDS = 1800


class RecentCasts:
    """Keeps a consumer from reading casts that are old, or were sent before this was made."""

    def __init__(self) -> None:
        self._started_at = time.time()
        self._last_read_at = float("-inf")

    def confine(self, consumer: Any) -> None:
        declare, deliver = consumer.declare, consumer.callback

        def declare_from_recent(connection: Any) -> None:
            oldest = time.time() - CATCH_UP_SECONDS
            if consumer.next_stream_offset == "last" or self._last_read_at < oldest:
                since = max(oldest, self._started_at)
                consumer.next_stream_offset = datetime.fromtimestamp(since, UTC)
            declare(connection)

        def note_and_deliver(message: Any) -> None:
            self._last_read_at = time.time()
            deliver(message)

        consumer.declare, consumer.callback = declare_from_recent, note_and_deliver
        consumer._declared_on = None  # This makes it declare its queue again before it reads.
