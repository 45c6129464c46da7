"""Runs steps on a real service. The recorder and the tests share this.

A step is a dict: an RPC call if it has ``method``, or else a ``command`` of scheduler-manage.
A scene is a list of ``steps``, and the ``options`` that the service has meanwhile.
"""

import json
from contextlib import ExitStack, contextmanager
from unittest import mock

import oslo_messaging
from oslo_config import cfg
from oslo_messaging._drivers import common

from tests.support.servers import Daemon, scratch_name, write_config


class _RemoteFailure(Exception):
    def __init__(self, serialized):
        sent = json.loads(serialized)
        self.fields = {key: sent[key] for key in ("class", "module", "message", "kwargs")}


def errors_as_sent():
    """Stop oslo.messaging from rebuilding errors: it drops the fields of Nova's, without Nova."""
    return mock.patch.object(
        common, "deserialize_remote_exception", lambda sent, _: _RemoteFailure(sent)
    )


class Service:
    """``manage`` runs scheduler-manage in ``directory``; ``program`` is scheduler-service."""

    def __init__(self, directory, database, broker, manage, program=None):
        self.directory, self.database, self.broker = directory, database, broker
        self.manage, self.program = manage, program
        self.topic = scratch_name()

    def configure(self, options):
        groups = {
            "DEFAULT": {"transport_url": self.broker},
            "database": {"connection": self.database},
            "scheduler": {"topic": self.topic},
        }
        groups |= {name: groups.get(name, {}) | values for name, values in options.items()}
        return write_config(self.directory / "scheduler.conf", **groups)

    @contextmanager
    def running(self, options):
        with ExitStack() as stack:
            daemon = Daemon(self.configure(options), self.program and [self.program])
            stack.enter_context(daemon).wait_ready()
            self._transport = oslo_messaging.get_rpc_transport(cfg.ConfigOpts(), self.broker)
            stack.callback(self._transport.cleanup)
            yield

    def run(self, step):
        return self.call(step) if "method" in step else self.command(step)

    def call(self, step):
        """What was on the wire, as a bare client sees it under ``errors_as_sent``."""
        target = oslo_messaging.Target("nova", self.topic, step["namespace"], step["version"])
        client = oslo_messaging.get_rpc_client(self._transport, target, timeout=60)
        context = {"request_id": step["request_id"]}
        try:
            return {"reply": client.call(context, step["method"], **step["arguments"])}
        except _RemoteFailure as failure:
            return {"error": failure.fields}

    def command(self, step):
        for name, content in step.get("files", {}).items():
            text = content if isinstance(content, str) else json.dumps(content)
            (self.directory / name).write_text(text, encoding="utf-8")
        done = self.manage("--config-file", "scheduler.conf", *step["command"], "--format", "json")
        return {"status": done.status, "output": json.loads(done.out or "null")}


def title(step):
    return step.get("request_id") or " ".join(step["command"])
