"""Messages that are hard to read or to log, sent to the real daemon."""

import json
from contextlib import closing

import kombu
import pytest

from scheduler_service.exceptions import NoValidHost
from tests.support import examples
from tests.support.cloud import VM, host
from tests.support.deployment import Deployment
from tests.support.servers import scratch_name, wait_until


@pytest.fixture(scope="module")
def running(broker, tmp_path_factory):
    directory = tmp_path_factory.mktemp("daemon")
    with Deployment(directory, broker, f"sqlite:///{directory}/db") as deployment:
        deployment.daemon = deployment.start()
        yield deployment


def exchange(deployment, message, queue, **options):
    """Publish the text of a call in its envelope, and return the reply."""
    with kombu.Connection(deployment.broker.replace("rabbit:", "amqp:")) as connection:
        queue = kombu.Queue(queue, durable=True, expires=60)
        with closing(connection.SimpleQueue(queue, no_ack=True)) as replies:
            envelope = {"oslo.version": "2.0", "oslo.message": message}
            connection.Producer().publish(
                envelope, exchange="nova", routing_key=deployment.topic, **options
            )
            return json.loads(replies.get(timeout=15).payload["oslo.message"])


def ping(deployment, arg="0", context="0", compression=None):
    """Send these pieces of JSON as they are, which a Python client could not. Return the reply."""
    name = scratch_name()
    message = (
        f'{{"method": "ping", "namespace": "baseapi", "args": {{"arg": {arg}}}, '
        f'"_context_extra": {context}, "_msg_id": "1", '
        f'"_reply_q": "{name}", "_unique_id": "{name}"}}'
    )
    return exchange(deployment, message, name, compression=compression)


def nested(depth):
    return "[" * depth + "]" * depth


@pytest.mark.parametrize(
    ("pieces", "reason"),
    [
        ({"arg": nested(3000)}, "is nested more than 200 deep"),
        ({"arg": nested(3000), "compression": "gzip"}, "is nested more than 200 deep"),
        ({"context": nested(600)}, "is nested more than 200 deep"),
        ({"arg": "9" * 5000}, "has a number of more than 4300 digits"),
        ({"context": "9" * 5000}, "has a number of more than 4300 digits"),
    ],
)
def test_a_message_that_cannot_be_decoded_is_refused_with_one_line(running, pieces, reason):
    before = len(running.daemon.log)
    failure = json.loads(ping(running, **pieces)["failure"])
    assert (failure["class"], failure["message"]) == ("InvalidRequest", f"the message {reason}")
    assert ping(running)["result"]["arg"] == 0
    [line] = running.daemon.log[before:].splitlines()
    assert line.endswith(f"ping: the message {reason}")


@pytest.mark.parametrize(
    "arg", ['\\"' + "[" * 3000, "9" * 5000, [[]] * 3000], ids=["brackets", "digits", "wide"]
)
def test_a_message_that_only_looks_deep_or_long_is_served(running, arg):
    assert ping(running, json.dumps(arg))["result"]["arg"] == arg


def test_no_character_that_steers_a_terminal_reaches_the_log(running):
    name = "a\u2028\u202ez"
    context = {"request_id": name, "user_name": name, "project_id": name}
    running.api.report_host(context, host(name, 4))
    running.api.select_destinations(context, {"resources": VM}, [name])
    with pytest.raises(NoValidHost):
        running.api.select_destinations(context, {"resources": VM})
    wait_until(lambda: "a\\u2028\\u202ez" in running.daemon.log)
    assert not {"\u2028", "\u202e"} & set(running.daemon.log)


@pytest.mark.parametrize("is_wrapped", [True, False])
@pytest.mark.parametrize("address", [{}, {"_msg_id": "1"}, {"_reply_q": "mine"}])
def test_a_selection_that_cannot_be_answered_claims_nothing(running, address, is_wrapped):
    running.api.report_host(None, host("roomy"))
    before, uuid = len(running.daemon.log), scratch_name()
    arguments = {"spec_obj": {"resources": VM}, "instance_uuids": [uuid]}
    message = {"method": "select_destinations", "version": "4.5", "args": arguments, **address}
    if is_wrapped:
        message = {"oslo.version": "2.0", "oslo.message": json.dumps(message)}
    with kombu.Connection(running.broker.replace("rabbit:", "amqp:")) as connection:
        connection.Producer().publish(message, routing_key=running.topic, reply_to="mine")
    wait_until(lambda: "cannot be answered, and nothing was claimed" in running.daemon.log[before:])
    assert uuid not in [claim["instance_uuid"] for claim in running.cloud.manager.claims()]


def test_the_call_in_the_manual_is_answered_as_it_says(running):
    running.api.report_host(None, host("roomy"))
    [call] = examples.code("docs/rpc.rst", "json")
    reply = exchange(running, call, "my-replies")
    [[choice]] = reply["result"]
    assert (reply["_msg_id"], choice["instance_uuid"]) == ("call-1", "web-1")
    assert running.api.explain(None, "req-42")["outcome"] == "placed"
    too_large = json.loads(call.replace('"VCPU": 2', '"VCPU": 9999')) | {"_unique_id": "2"}
    failure = json.loads(exchange(running, json.dumps(too_large), "my-replies")["failure"])
    assert (failure["class"], list(failure["kwargs"]["causes"])) == ("NoValidHost", ["VCPU"])
