"""Gets a copy of each message on a topic, and can neither take one nor answer it.

RabbitMQ puts a message in every queue that is bound with its routing key. So a queue of our own,
bound beside the server's, changes nothing for the server or its callers. oslo.messaging cannot
limit the size of a queue, so we only borrow a connection from it, which has its options for TLS,
heartbeats and failover.
"""

import json
import threading
import time
import uuid
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from oslo_config import cfg
from oslo_log import log

from scheduler_service import rpcapi
from scheduler_service.exceptions import InvalidConfiguration

LOG = log.getLogger(__name__)

# A full queue must drop its oldest copy. If it rejected the newest, the caller's call would fail.
QUEUE_LIMITS = {
    "x-queue-type": "classic",
    "x-overflow": "drop-head",
    "x-max-length": 1000,
    "x-max-length-bytes": 32 * 2**20,
    "x-message-ttl": 30_000,
}
UNACKNOWLEDGED = 8  # The broker also holds this many, which those limits do not count.
_POLL_SECONDS = 0.5
_RETRY_SECONDS = 2.0


class Tap:
    """Reads the copies from an exclusive queue, which the broker deletes with our connection."""

    def __init__(self, conf: cfg.ConfigOpts, topic: str) -> None:
        self._transport = rpcapi.open_transport(conf)
        if not hasattr(self._transport._driver, "_get_connection"):
            raise InvalidConfiguration("transport_url: a shadow run needs RabbitMQ")
        self._exchange, self._topic = conf.control_exchange, topic
        self.bound = threading.Event()  # This is set while copies are being received.

    def run(self, receive: Callable[[dict[str, Any]], None], stopping: threading.Event) -> None:
        """Pass each message to ``receive``, and reconnect whenever the broker fails."""
        while not stopping.is_set():
            try:
                self._listen(receive, stopping)
            except rpcapi.BROKER_ERRORS as error:
                LOG.error("the broker failed: %s; calls are missed until it answers", error)
                stopping.wait(_RETRY_SECONDS)
        self._transport.cleanup()

    def _listen(self, receive: Callable[[dict[str, Any]], None], stopping: threading.Event) -> None:
        def deliver(raw: Any) -> None:
            try:
                envelope = channel.message_to_python(raw).payload
                receive(json.loads(envelope["oslo.message"]))
            except Exception as error:  # Its text might quote the message, which holds a token.
                LOG.warning("Skipping a message that is malformed (%s)", type(error).__name__)
            channel.basic_ack(raw.delivery_tag)

        borrowed = self._transport._driver._get_connection("listen", retry=0)
        try:
            connection, channel = borrowed.connection.connection, borrowed.connection.channel
            queue = f"{self._topic}_shadow_{uuid.uuid4().hex}"
            channel.queue_declare(queue, exclusive=True, arguments=QUEUE_LIMITS)
            # The exchange is Nova's to declare. If we did, it might not be as durable as Nova's.
            channel.queue_bind(queue, self._exchange, self._topic)
            channel.basic_qos(0, UNACKNOWLEDGED, False)
            channel.basic_consume(queue, callback=deliver)
            self.bound.set()
            next_check = 0.0
            while not stopping.is_set():
                with suppress(TimeoutError):
                    connection.drain_events(timeout=_POLL_SECONDS)
                if time.monotonic() >= next_check:
                    next_check = time.monotonic() + _POLL_SECONDS
                    connection.heartbeat_check()
        finally:
            self.bound.clear()
            with suppress(*rpcapi.BROKER_ERRORS):
                borrowed.close()
