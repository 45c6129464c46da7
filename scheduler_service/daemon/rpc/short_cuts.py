"""Reads and answers an ordinary message on RabbitMQ without most of oslo.messaging's layers.

Those layers cost more than a decision does. The library still handles anything unusual, and any
failure. This module uses its private parts, as ``server`` explains.
"""

import json
import os
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from typing import Any

import amqp
import msgspec
import oslo_messaging
from amqp.spec import Basic
from oslo_log import log
from oslo_messaging._drivers.amqpdriver import AMQPIncomingMessage
from oslo_messaging._drivers.common import serialize_msg

from scheduler_service.daemon.rpc import screening

LOG = log.getLogger(__name__)

_LEAST_POLL_SECONDS = 0.25
_READ_BYTES = 8192
_JSON = {"content_type": "application/json", "content_encoding": "utf-8"}

# Such a function is offered each message on the thread that reads, so it must never wait. It
# returns whether it has served the message, whose caller then gets None as the result.
AtOnce = Callable[[Mapping[str, Any]], bool]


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


def screen(consumer: Any, at_once: AtOnce) -> None:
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


class Call(AMQPIncomingMessage):  # type: ignore[misc]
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


def keep_reading(listener: Any, hand_on: Callable[[list[Any]], None]) -> None:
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
                hand_on([listener.incoming.pop(0)])
            drain(timeout=max(timeout, _LEAST_POLL_SECONDS))

    connection.connection.drain_events = drain_until_idle
