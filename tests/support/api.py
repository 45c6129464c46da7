"""Serves the HTTP API for a test, and calls it."""

import http.client
import json
import select
import threading
from collections import deque
from contextlib import contextmanager
from typing import NamedTuple

from scheduler_service import exceptions
from scheduler_service.daemon.http import app, server, sockets
from scheduler_service.daemon.http.tokens import Tokens

READER, WRITER = "reader-7c1de1f6a0b4", "writer-3f0b6c1e52a7"
TOKENS = {"reader_tokens": READER, "writer_tokens": WRITER}


class Reply(NamedTuple):
    status: int
    headers: http.client.HTTPMessage
    json: object  # This is the text of a reply that is not JSON.


class Client:
    """Keeps one connection for each thread. A body that is not bytes is sent as JSON."""

    def __init__(self, port, token=WRITER, timeout=60, tls=None):
        self.port, self._token, self._timeout, self._tls = port, token, timeout, tls
        self._local = threading.local()

    def __call__(self, method, path, body=None, request_id=None):
        headers = {"Authorization": self._token and f"Bearer {self._token}"}
        headers = {k: v for k, v in (headers | {"X-Request-Id": request_id}).items() if v}
        content = body if body is None or isinstance(body, bytes) else json.dumps(body).encode()
        connection = self._connection()
        try:
            connection.request(method, path, content, headers)
            reply = connection.getresponse()
            text, is_json = reply.read().decode(), "json" in reply.headers["Content-Type"]
            return Reply(reply.status, reply.headers, json.loads(text) if is_json else text)
        except BaseException:
            connection.close()
            raise

    def get(self, path):
        reply = self("GET", path)
        assert reply.status == 200, reply.json
        return reply.json

    def pages(self, path):
        while path:
            yield (page := self.get(path))
            path = page["next"]

    def _connection(self):
        if not hasattr(self._local, "connection"):
            kind = http.client.HTTPSConnection if self._tls else http.client.HTTPConnection
            more = {"context": self._tls} if self._tls else {}
            self._local.connection = kind("127.0.0.1", self.port, timeout=self._timeout, **more)
        connection = self._local.connection
        if connection.sock and select.select([connection.sock], [], [], 0)[0]:
            connection.close()  # The server has closed it while it was idle.
        return connection


class LikeRpc:
    """The methods of ``SchedulerAPI``, over HTTP. After a failure it tries the next daemon."""

    def __init__(self, *clients):
        self._clients = deque(clients)

    def select_destinations(self, context, request, uuids):
        reply = self._call("POST", "/v1/placements", request | {"instance_uuids": uuids}, context)
        return [
            [placement, *({"host": name} for name in placement["alternates"])]
            for placement in reply["placements"]
        ]

    def confirm(self, context, uuids):
        self._call("POST", "/v1/claims/confirm", {"instance_uuids": uuids}, context)

    def revert(self, context, uuids):
        self._call("POST", "/v1/claims/revert", {"instance_uuids": uuids}, context)

    def release(self, context, uuids):
        self._call("POST", "/v1/claims/release", {"instance_uuids": uuids}, context)

    def heartbeat(self, context, host):
        self._call("POST", f"/v1/hosts/{host}/heartbeat", None, context)

    def report_host(self, context, host, complete):
        self._call("PUT", f"/v1/hosts/{host['host']}?complete={complete}", host, context)

    def _call(self, method, path, body, context):
        try:
            reply = self._clients[0](method, path, body, (context or {}).get("request_id"))
        except (OSError, http.client.HTTPException) as error:
            self._clients.rotate()
            raise exceptions.Unavailable(repr(error)) from None
        if reply.status >= 400:
            raise getattr(exceptions, reply.json["error"])(reply.json["detail"])
        return reply.json


@contextmanager
def serving(manager, calls=None):
    """Serve a manager in this process, and yield a writer's client."""
    listener = sockets.listen("127.0.0.1:0", "bind")
    with server.running(app.create(manager, Tokens([READER], [WRITER]), calls), listener):
        yield Client(listener.getsockname()[1])
