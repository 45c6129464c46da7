"""Fanout casts on a RabbitMQ stream, which keeps them after they have been read."""

import queue
import time
from contextlib import ExitStack, closing

import oslo_messaging
import pytest
import sqlalchemy as sa

from scheduler_service import rpcapi
from scheduler_service.conf import loading
from scheduler_service.daemon.rpc import streams
from scheduler_service.daemon.rpc.server import Server
from tests.support.faults import Proxy
from tests.support.servers import scratch_name, write_config

TICK = 1.1  # A position in a stream is given in whole seconds.


class Bus(ExitStack):
    """A sender, and servers that reach the broker through a proxy."""

    def __init__(self, broker, directory):
        super().__init__()
        options = {
            "rabbit_stream_fanout": True,
            "rabbit_quorum_queue": True,
            "rabbit_transient_quorum_queue": True,
            "rabbit_qos_prefetch_count": 10,
            "kombu_reconnect_delay": 0.1,
        }
        self._config = write_config(
            directory / "streams.conf",
            DEFAULT={"control_exchange": scratch_name()},
            oslo_messaging_rabbit=options,
        )
        url = sa.make_url(broker)
        address = url.set(port=url.port or 5672).render_as_string(hide_password=False)
        self.proxy = self.enter_context(closing(Proxy(address)))
        self._target = oslo_messaging.Target(topic=scratch_name(), server="one")
        self._client = oslo_messaging.get_rpc_client(self._transport(broker), self._target)
        self._heard = queue.Queue()

    def _transport(self, url):
        transport = rpcapi.open_transport(loading.load([str(self._config)]), url)
        self.callback(transport.cleanup)
        return transport

    @oslo_messaging.expose
    def record(self, context, word):
        self._heard.put(word)

    def listen(self):
        server = Server(self._transport(self.proxy.url), self._target, [self])
        server.conf.set_override("executor_thread_pool_size", 1)  # Casts are then heard in order.
        server.start()
        self.callback(server.finish)
        self.wait_for_server()
        return server

    def wait_for_server(self):
        self._client.call({}, "record", word="ready")

    def cast(self, word):
        self._client.prepare(fanout=True).cast({}, "record", word=word)

    def heard(self):
        """Return the casts that have arrived since this was last called."""
        self.cast("end")
        words = iter(lambda: self._heard.get(timeout=30), "end")
        return [word for word in words if word != "ready"]

    def disconnect(self):
        self.proxy.is_down = True
        self.proxy.cut()


@pytest.fixture
def bus(broker, tmp_path):
    with Bus(broker, tmp_path) as bus:
        yield bus


def test_a_server_that_starts_does_not_hear_earlier_casts(bus):
    bus.listen().finish()
    bus.cast("old")
    time.sleep(TICK)
    bus.listen()
    bus.cast("new")
    assert bus.heard() == ["new"]


@pytest.mark.parametrize("has_heard_one", [False, True])
def test_casts_sent_during_a_short_disconnection_are_heard_once(bus, has_heard_one):
    bus.listen()
    if has_heard_one:
        assert bus.heard() == []
    bus.disconnect()
    bus.cast("first")
    bus.cast("second")
    bus.proxy.is_down = False
    assert bus.heard() == ["first", "second"]


def test_casts_that_grew_old_during_a_long_disconnection_are_not_heard(bus, monkeypatch):
    bus.listen()
    assert bus.heard() == []
    bus.disconnect()
    bus.cast("old")
    monkeypatch.setattr(streams, "CATCH_UP_SECONDS", 0)
    time.sleep(TICK)
    bus.proxy.is_down = False
    bus.wait_for_server()
    assert bus.heard() == []
