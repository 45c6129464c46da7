"""The private parts of oslo.messaging that our RPC server relies on are still there."""

import queue

import oslo_messaging
import pytest
from oslo_messaging._drivers.amqpdriver import AMQPIncomingMessage
from oslo_messaging.rpc.server import RPCServer

from scheduler_service import rpcapi
from scheduler_service.conf import loading
from scheduler_service.daemon.rpc.endpoints import DELIVERY_KEY
from scheduler_service.daemon.rpc.server import Server
from tests.support.servers import scratch_name

CHANGED = "oslo.messaging has changed a private part: adapt scheduler_service/daemon/rpc/server.py"


class Recorder:
    def __init__(self):
        self.ids = queue.Queue()

    @oslo_messaging.expose
    def record(self, context):
        self.ids.put(context[DELIVERY_KEY])


@pytest.fixture
def listen(broker):
    """Start a server on this test's topic. Return it, its endpoint and a client."""
    transport, topic, servers = (
        rpcapi.open_transport(loading.defaults(), broker),
        scratch_name(),
        [],
    )

    def start():
        target, endpoint = oslo_messaging.Target(topic=topic, server=scratch_name()), Recorder()
        servers.append(Server(transport, target, [endpoint]))
        servers[-1].start()
        client = oslo_messaging.get_rpc_client(transport, oslo_messaging.Target(topic=topic))
        return servers[-1], endpoint, client

    yield start
    for server in servers:
        server.stop()
        server.wait()
    transport.cleanup()


@pytest.mark.parametrize("method", ["_on_incoming", "_process_incoming"])
def test_each_message_passes_through_the_methods_that_limit_reading(listen, monkeypatch, method):
    assert hasattr(RPCServer, method), CHANGED
    ours, seen = getattr(Server, method), []

    def counted(server, incoming):
        seen.append(incoming)
        ours(server, incoming)

    monkeypatch.setattr(Server, method, counted)
    _, _, client = listen()
    client.call({}, "record")
    assert len(seen) == 1, CHANGED


def test_the_listener_keeps_unserved_messages_where_a_stopping_server_looks(listen):
    server, _, _ = listen()
    listener = getattr(server.listener, "_poll_style_listener", None)
    assert getattr(listener, "incoming", None) == [], CHANGED


def test_the_copies_of_a_fanout_cast_share_an_id_that_no_other_cast_has(listen):
    (_, first, client), (_, second, _) = listen(), listen()
    for _ in range(2):
        client.prepare(fanout=True).cast({}, "record")
    ids = [{endpoint.ids.get(timeout=30) for _ in range(2)} for endpoint in (first, second)]
    assert ids[0] == ids[1], CHANGED
    assert len(ids[0] - {None}) == 2, CHANGED


def test_repeated_calls_are_answered_without_the_librarys_retries(listen, monkeypatch):
    _, _, client = listen()
    for _ in range(3):  # The library sends the first message on each connection.
        client.call({}, "record")
    slow, reply = [], AMQPIncomingMessage.reply
    monkeypatch.setattr(AMQPIncomingMessage, "reply", lambda *a: (slow.append(a), reply(*a)))
    for _ in range(10):
        client.call({}, "record")
    assert len(slow) < 5, CHANGED


def test_a_method_that_has_been_served_still_refuses_a_newer_version(listen):
    _, _, client = listen()
    client.call({}, "record")
    with pytest.raises(oslo_messaging.RemoteError, match="UnsupportedVersion"):
        client.prepare(version="9.0").call({}, "record")
