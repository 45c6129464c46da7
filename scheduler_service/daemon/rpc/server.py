"""An RPC server that mends five gaps in oslo.messaging and speeds it up, through its private parts.

oslo.messaging acknowledges a message as soon as it reads it, so the broker never sends that message
again. It has no public way to do any of these:

- Limit reading. It queues all that it can read, so a flood would fill the worker's memory. We
  override ``_on_incoming`` and ``_process_incoming`` to count the messages in hand.
- Stop without loss. It reads more messages while it closes its connection, and then drops them. We
  take them from ``listener._poll_style_listener.incoming`` and serve them.
- Identify a message. Every worker gets a copy of a fanout cast, which must be applied only once.
  We read the ``unique_id`` that the copies share from the AMQP driver's own message class.
- Refuse a message that it cannot decode. We wrap each consumer's ``_callback``: see ``screening``.
- Choose where a stream starts. We set the consumer's offset: see ``streams``.

Its layers also cost more than a decision does. So an ordinary message on RabbitMQ takes a short cut
where it is read, dispatched and answered. The library handles anything unusual, and any failure.

Keep every use of the library's private parts in this module, ``streams`` and ``tap``. They are the
reason for its upper bound in setup.cfg. Before you raise the bound, run the tests in tests/daemon,
which fail if one of them has gone.
"""

import json
import os
import threading
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from typing import Any

import amqp
import msgspec
import oslo_messaging
from amqp.spec import Basic
from oslo_context.context import RequestContext
from oslo_log import log
from oslo_messaging._drivers.amqpdriver import AMQPIncomingMessage
from oslo_messaging._drivers.common import serialize_msg
from oslo_messaging.rpc.dispatcher import ExpectedException
from oslo_messaging.rpc.server import RPCServer

from scheduler_service.daemon.rpc import screening
from scheduler_service.daemon.rpc.endpoints import AFTERWARDS_KEY, DELIVERY_KEY, UNANSWERABLE_KEY
from scheduler_service.daemon.rpc.streams import RecentCasts
from scheduler_service.exceptions import InvalidRequest, printable

LOG = log.getLogger(__name__)


_LEAST_POLL_SECONDS = 0.25
_READ_BYTES = 8192
_MOST_ROUTES = 100
_JSON = {"content_type": "application/json", "content_encoding": "utf-8"}

# Such a function is offered each message on the thread that reads, so it must never wait. It
# returns whether it has served the message, whose caller then gets None as the result.
AtOnce = Callable[[Mapping[str, Any]], bool]


class _Dispatcher(oslo_messaging.RPCDispatcher):  # type: ignore[misc]
    """Adds each message's id to its context, and remembers which method serves each kind."""

    def __init__(self, endpoints: Sequence[object]) -> None:
        super().__init__(endpoints, None, oslo_messaging.ExplicitRPCAccessPolicy)
        self._routes: dict[str, Callable[..., Any]] = {}

    def dispatch(self, incoming: Any) -> Any:
        message = incoming.message
        if reason := message.get(screening.REFUSAL_KEY):
            error, expected = InvalidRequest(str(reason)), ExpectedException()
            RequestContext()  # Otherwise the line would bear the id of this thread's last call.
            LOG.warning("%s: %s", printable(str(message.get("method"))), error)
            expected.exc_info = (InvalidRequest, error, None)
            raise expected
        # Only AMQP messages have this id. Those of the fake:/ transport do not.
        incoming.ctxt[DELIVERY_KEY] = getattr(incoming, "unique_id", None)
        incoming.ctxt[UNANSWERABLE_KEY] = isinstance(incoming, AMQPIncomingMessage) and not (
            incoming.orig_msg_id and incoming.reply_q and isinstance(incoming.reply_q, str)
        )
        namespace, method = message.get("namespace"), message.get("method")
        route = repr((namespace, method, message.get("version")))
        # A caller with a ``client_timeout`` expects signs of life, which the library sends.
        if (serve := self._routes.get(route)) and not incoming.client_timeout:
            return serve(incoming.ctxt, **message.get("args", {}))
        result = super().dispatch(incoming)
        serving = [
            getattr(endpoint, method)
            for endpoint in self.endpoints
            if hasattr(endpoint, method)
            and self._is_namespace(getattr(endpoint, "target", self._default_target), namespace)
        ]
        if len(serving) == 1 and len(self._routes) < _MOST_ROUTES and len(route) < 255:
            self._routes[route] = serving[0]
        return result


class _Ping:
    """Answers the probe of ``rpc_ping_enabled``, which the library reads only globally."""

    @oslo_messaging.expose
    def oslo_rpc_server_ping(self, _: Any, **__: Any) -> str:
        return "pong"


class _Message(dict[str, Any]):
    """A decoded message, in the form that the library's listener takes."""

    acknowledge: Callable[[], None]


def _ordinary(raw: Any) -> _Message | None:
    """Decode a message in one pass, unless there is anything unusual about it."""
    with suppress(Exception):
        envelope = msgspec.json.decode(raw.body)
        if (
            _JSON.items() <= raw.properties.items()
            and not raw.headers  # These would name a compression, or a place in a stream.
            and envelope["oslo.version"] == "2.0"
            and not screening.stand_in(envelope["oslo.message"])
        ):
            message = _Message(json.loads(envelope["oslo.message"]))
            message.acknowledge = partial(raw.channel.basic_ack, raw.delivery_tag)
            return message
    return None


def _screen(consumer: Any, at_once: AtOnce) -> None:
    """Make a consumer read a stand-in for each message that cannot be decoded."""
    receive = consumer._callback

    def screened(raw: Any) -> None:
        if message := _ordinary(raw):
            try:
                if isinstance(raw.channel, amqp.Channel) and at_once(message):
                    _answer_at_once(raw.channel, message)
                else:
                    consumer.callback(message)
            except Exception:
                LOG.exception("Skipping a message that is malformed")
            return
        with suppress(Exception):  # The library itself reports a message that is malformed.
            envelope = consumer.queue.channel.message_to_python(raw).payload
            if stand_in := screening.stand_in(envelope["oslo.message"]):
                raw.body = json.dumps({**envelope, "oslo.message": stand_in})
                raw.headers.pop("compression", None)
        receive(raw)

    consumer._callback = screened


def _answer_at_once(channel: Any, message: _Message) -> None:
    """Reply with no result, on the channel that the message came by, and wait for no receipt."""
    message.acknowledge()
    if "_msg_id" in message:
        _send_reply(channel, message["_reply_q"], message["_msg_id"], None, is_mandatory=False)


def _send_reply(channel: Any, queue: str, call_id: str, result: Any, is_mandatory: bool) -> None:
    reply = {"result": result, "failure": None, "ending": True, "_msg_id": call_id}
    envelope = serialize_msg(reply | {"_unique_id": os.urandom(16).hex()})
    message = amqp.Message(msgspec.json.encode(envelope), delivery_mode=2, **_JSON)
    channel.send_method(Basic.Publish, "Bssbb", (0, "", queue, is_mandatory, False), message)


def _read_in_bulk(channel: Any) -> None:
    """Let one system call read a whole message. The AMQP client would make nine."""
    transport = channel.connection.transport
    if not isinstance(receive := transport._quick_recv, partial):
        transport._quick_recv = partial(lambda size: receive(max(size, _READ_BYTES)))


class _Call(AMQPIncomingMessage):  # type: ignore[misc]
    """A message whose reply is first tried without the library's layers of retries."""

    def reply(self, reply: Any = None, failure: Any = None) -> None:
        if not self.orig_msg_id:
            return
        if not failure and self.reply_q not in self._obsolete_reply_queues._cache:
            # If this fails, the library tries again and reports why. Callers ignore a second copy.
            with suppress(Exception):
                self._publish(reply)
                return
        super().reply(reply, failure)

    def _publish(self, result: Any) -> None:
        pool = self.listener.driver._connection_pool
        connection = pool.get()
        try:
            with connection._connection_lock:
                channel = connection.channel
                if connection.kombu_compression or not channel._confirm_selected:
                    raise NotImplementedError("only the library prepares a new connection")
                _read_in_bulk(channel)
                is_mandatory = connection.direct_mandatory_flag
                _send_reply(channel, self.reply_q, self.msg_id, result, is_mandatory)
                _await_receipt(channel)
        finally:
            pool.put(connection)


def _await_receipt(channel: Any) -> None:
    """Wait until the broker has queued what was published, or raise an error."""

    def check(method: Any, *_: Any) -> None:
        if method == Basic.Nack:
            raise amqp.MessageNacked

    try:
        channel.wait([Basic.Ack, Basic.Nack], callback=check)
    except oslo_messaging.MessageUndeliverable:
        channel.wait([Basic.Ack, Basic.Nack])  # A message that comes back is confirmed as well.
        raise


class Server(RPCServer):  # type: ignore[misc]
    """Serves the endpoints' exposed methods, with at most two messages in hand for each thread."""

    def __init__(
        self,
        transport: Any,
        target: Any,
        endpoints: Sequence[object],
        at_once: AtOnce = lambda message: False,
    ) -> None:
        super().__init__(transport, target, _Dispatcher(endpoints))
        if getattr(self.conf, "rpc_ping_enabled", False):
            self.dispatcher.endpoints = [*endpoints, _Ping()]
        self._at_once = at_once
        self._executor_cls = ThreadPoolExecutor  # The library's own keeps costly statistics.
        self._free_slots = threading.Semaphore(2 * self.conf.executor_thread_pool_size)

    def _create_listener(self) -> Any:
        recent_casts, listener = RecentCasts(), super()._create_listener()
        connection = getattr(listener._poll_style_listener, "conn", None)
        # Only RabbitMQ's connection has consumers.
        consumers = getattr(connection, "_consumers", ())
        # The demo's broker is in memory, and has no socket to take a short cut to.
        if isinstance(getattr(connection, "channel", None), amqp.Channel):
            listener._poll_style_listener.message_cls = _Call
            self._keep_reading(listener._poll_style_listener)
        for consumer in consumers:
            _screen(consumer, self._at_once)
            if consumer.rabbit_stream_fanout:
                recent_casts.confine(consumer)
        return listener

    def _keep_reading(self, listener: Any) -> None:
        """Hand on each message from the innermost loop, and go straight back to the socket.

        The library would leave and enter all its layers, and then wake after 1, 2 and 4 ms. The
        call that it has just read would wait for the interpreter each time.
        """
        connection = listener.conn.connection
        drain = connection.connection.drain_events

        def drain_until_idle(timeout: float) -> None:
            _read_in_bulk(connection.channel)
            while not connection._consume_loop_stopped:
                while listener.incoming:
                    self._on_incoming([listener.incoming.pop(0)])
                drain(timeout=max(timeout, _LEAST_POLL_SECONDS))

        connection.connection.drain_events = drain_until_idle

    def _on_incoming(self, incoming: Any) -> None:
        # This blocks the thread that reads, which leaves the backlog with the broker.
        self._free_slots.acquire()
        super()._on_incoming(incoming)

    def _process_incoming(self, incoming: Any) -> None:
        afterwards: list[Callable[[], None]] = []
        incoming[0].ctxt[AFTERWARDS_KEY] = afterwards
        try:
            super()._process_incoming(incoming)
            for task in afterwards:
                task()
        finally:
            self._free_slots.release()

    def finish(self) -> None:
        """Stop listening, and serve every message that has already been read."""
        self.stop()
        self.wait()
        # Only the AMQP listener reads ahead. That of the fake:/ transport has no such list.
        for message in getattr(self.listener._poll_style_listener, "incoming", ()):
            self._process_incoming([message])
