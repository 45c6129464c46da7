"""The shadow's queue, on a real broker. A plain queue stands for nova-scheduler's."""

import json
import queue
import subprocess
import threading
from contextlib import ExitStack, closing, contextmanager

import kombu
import pytest

from scheduler_service.conf import loading
from scheduler_service.daemon.rpc import tap
from tests.support import faults, servers


class Topic:
    def __init__(self, connection):
        self.name, self._channel = servers.scratch_name(), connection.channel()
        self._producer = kombu.Producer(
            self._channel, kombu.Exchange(self.name, "topic"), self.name
        )
        self._producer.declare()
        self._channel.queue_declare(self.name, exclusive=True)
        self._channel.queue_bind(self.name, self.name, self.name)

    def send(self, **message):
        self._producer.publish({"oslo.version": "2.0", "oslo.message": json.dumps(message)})

    def send_garbage(self):
        self._producer.publish({"oslo.message": "{ secret-token"})

    def waiting(self):
        return self._channel.queue_declare(self.name, passive=True).message_count


@pytest.fixture
def topic(broker):
    with kombu.Connection(broker.replace("rabbit:", "amqp:")) as connection:
        yield Topic(connection)


@contextmanager
def tapping(url, topic, receive, directory):
    options = {"transport_url": url, "control_exchange": topic.name}
    conf = loading.load([str(servers.write_config(directory / "tap.conf", DEFAULT=options))])
    made, stopping = tap.Tap(conf, topic.name), threading.Event()
    (thread := threading.Thread(target=made.run, args=[receive, stopping], daemon=True)).start()
    assert made.bound.wait(30)
    yield made
    stopping.set()
    thread.join(30)


def held_for(topic, broker):
    """Return the number of messages that the broker holds in each of the shadow's queues."""
    command = ["rabbitmqctl", "list_queues", "-p", broker.rpartition("/")[2], "--formatter=json"]
    columns = ["name", "messages_ready", "messages_unacknowledged"]
    listed = json.loads(subprocess.run(command + columns, capture_output=True, check=True).stdout)
    return [
        each["messages_ready"] + each["messages_unacknowledged"]
        for each in listed
        if each["name"].startswith(f"{topic.name}_shadow")
    ]


def test_a_stalled_shadow_costs_the_broker_a_bounded_queue_and_the_server_no_call(
    broker, topic, tmp_path
):
    stalled, most = threading.Event(), tap.QUEUE_LIMITS["x-max-length"] + tap.UNACKNOWLEDGED
    with tapping(broker, topic, lambda message: stalled.wait(60), tmp_path):
        for number in range(2 * most):
            topic.send(number=number)
        servers.wait_until(lambda: topic.waiting() == 2 * most)
        assert held_for(topic, broker) == [most]
        stalled.set()


def test_the_queue_dies_with_its_connection_and_copies_then_resume(
    broker, topic, tmp_path, monkeypatch, caplog
):
    monkeypatch.setattr(tap, "_RETRY_SECONDS", 0.1)
    copies = queue.Queue()
    with ExitStack() as stack:
        proxy = stack.enter_context(closing(faults.Proxy(broker)))
        made = stack.enter_context(tapping(proxy.url, topic, copies.put, tmp_path))
        topic.send_garbage()
        topic.send(number=1)
        assert copies.get(timeout=30) == {"number": 1}
        proxy.is_down = True
        proxy.cut()
        servers.wait_until(lambda: not made.bound.is_set() and not held_for(topic, broker))
        proxy.is_down = False
        assert made.bound.wait(30)
        topic.send(number=2)
        assert copies.get(timeout=30) == {"number": 2}
    assert topic.waiting() == 3
    assert "secret-token" not in caplog.text
