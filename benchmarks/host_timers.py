"""Sends what the shipped host timer sends, for every host, at the shipped interval.

The shipped command is run once and its messages are recorded. A light process then sends copies of
them in each host's name. It keeps one connection open, where real hosts would each make their own:
that costs the broker, but not the scheduler.
"""

import configparser
import itertools
import json
import multiprocessing
import select
import shlex
import subprocess
import time
from contextlib import closing
from functools import partial
from pathlib import Path

import amqp
import kombu

from scheduler_service.rpcapi import DEFAULT_EXCHANGE
from tests.support import servers

ETC = Path(__file__).parent.parent / "etc"
REPLIES = "host_timer_replies"
SAMPLE_HOST = "sample-host"
MOST_UNANSWERED = 1000  # Past this, every timed call would wait behind an ever longer queue.


def shipped(unit, section, key):
    parser = configparser.ConfigParser()
    parser.read(ETC / f"scheduler-host-report.{unit}")
    return parser[section][key]


def connect(broker):
    return kombu.Connection(broker.replace("rabbit://", "amqp://", 1))


def record(broker, config):
    """Run the shipped command, and return each of its messages with its routing key."""
    words = shlex.split(shipped("service", "Service", "ExecStart"))
    named = servers.write_config(config.with_name("host.conf"), DEFAULT={"host": SAMPLE_HOST})
    manage = [servers.BIN / "scheduler-manage", "--config-file", config, "--config-file", named]
    run = partial(subprocess.run, check=True, stdout=subprocess.DEVNULL)
    with closing(connect(broker)) as connection:
        channel = connection.channel()
        queue = channel.queue_declare(exclusive=True).queue
        channel.queue_bind(queue, DEFAULT_EXCHANGE, "#")
        run([*manage, *words[words.index("host") :]])
        messages = list(iter(lambda: _next_message(channel, queue), None))  # Calls soon expire.
    run([*manage, "host", "remove", SAMPLE_HOST])
    return messages


def _next_message(channel, queue):
    message = channel.basic_get(queue, no_ack=True)
    return message and (message.delivery_info["routing_key"], message.body, message.properties)


def template(body):
    """Turn a message into a format string, which takes a host's name, totals and a fresh id."""
    envelope = json.loads(body)
    message = json.loads(envelope["oslo.message"]) | {"_unique_id": "%(id)032x"}
    if "_reply_q" in message:
        message |= {"_reply_q": REPLIES, "_msg_id": "%(id)032x"}
    if isinstance(report := message["args"].get("host"), dict):
        report["inventory"] = {name: f"<{name}>" for name in report["inventory"]}
    text = json.dumps(envelope | {"oslo.message": json.dumps(message)})
    return text.replace('\\"<', "%(").replace('>\\"', ")d").replace(SAMPLE_HOST, "%(host)s")


def send_for_ever(broker, messages, totals, sent, answered, failed):
    def count(reply):
        answered.value += 1
        failed.value += '\\"failure\\":null' not in reply.body.replace(" ", "")

    connection = connect(broker)
    channel, ids = connection.channel(), itertools.count()
    channel.queue_declare(REPLIES, exclusive=True)
    channel.basic_consume(REPLIES, callback=count, no_ack=True)
    templates = [(key, template(body), properties) for key, body, properties in messages]
    gap, start = float(shipped("timer", "Timer", "OnUnitActiveSec")) / len(totals), time.monotonic()
    for number, (host, amounts) in enumerate(itertools.cycle(totals.items())):
        if sent.value - answered.value > MOST_UNANSWERED:
            raise SystemExit("The scheduler cannot keep up with the timers, so they have stopped.")
        time.sleep(max(start + number * gap - time.monotonic(), 0))
        for key, text, properties in templates:
            body = text % {"host": host, "id": next(ids), **amounts}
            channel.basic_publish(amqp.Message(body, **properties), DEFAULT_EXCHANGE, key)
            sent.value += REPLIES in text
        while select.select([connection.connection.sock], [], [], 0)[0]:
            connection.drain_events()


class HostTimers:
    """Runs every host's timer for as long as a ``with`` block lasts."""

    def __init__(self, broker, config, totals):
        spawn = multiprocessing.get_context("spawn")
        self._sent, self._answered, self._failed = counts = [spawn.RawValue("q") for _ in range(3)]
        arguments = (broker, record(broker, config), totals, *counts)
        self._process = spawn.Process(target=send_for_ever, args=arguments, daemon=True)

    @property
    def answered(self):
        return self._answered.value

    def check(self):
        """Make sure that the load was real: the calls were all answered, and none was refused."""
        sent = self._sent.value
        servers.wait_until(lambda: self.answered >= sent, seconds=5)
        assert self._process.is_alive(), "the timers stopped, so the last figures are void"
        assert not self._failed.value, f"{self._failed.value} of the hosts' calls failed"

    def __enter__(self):
        self._process.start()
        servers.wait_until(lambda: self.answered or not self._process.is_alive(), seconds=120)
        assert self._process.is_alive(), "the timers did not start"
        return self

    def __exit__(self, *_):
        self._process.kill()
