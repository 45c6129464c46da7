"""How a server's move is judged, in the states that the lab's real Nova cannot be brought to."""

import json
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from scheduler_service.backends.migrator import Attempt
from scheduler_service.conf import loading
from scheduler_service.exceptions import SchedulerError
from scheduler_service.nova import migrator
from tests.support.servers import write_config

ATTEMPT = Attempt("x", "primary", "b", "b\tb", "job", "x from a to b")


class _Answers(BaseHTTPRequestHandler):
    def do_GET(self):
        default = (404, {"itemNotFound": {"message": "It could not be found."}})
        status, body = self.server.answers.get(self.path.partition("?")[0], default)
        self.send_response(status)
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())

    def do_POST(self):
        self.server.posted.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
        self.do_GET()

    def log_message(self, *_):
        pass


@pytest.fixture
def nova(tmp_path):
    with HTTPServer(("127.0.0.1", 0), _Answers) as api:
        api.answers, api.posted = {"/servers/x/action": (202, None)}, []
        url = f"http://127.0.0.1:{api.server_port}"
        options = {"auth_type": "admin_token", "token": "t", "endpoint": url}
        conf = loading.load([str(write_config(tmp_path / "c", nova=options))])
        api.migrator = migrator.NovaMigrator(conf)
        threading.Thread(target=api.serve_forever, args=(0.01,)).start()
        yield api
        api.shutdown()


def follow(nova, host, status, migration, kind="live-migration", **more):
    server = {"status": status, "OS-EXT-SRV-ATTR:host": host, **more}
    last = {"id": 2, "status": migration, "migration_type": kind}
    action = {"request_id": "r", "action": kind, "events": [{"details": "No valid host."}]}
    nova.answers |= {
        "/os-migrations": (200, {"migrations": [last, {"id": 1, "status": "error"}]}),
        "/servers/x": (200, {"server": server}),
        "/servers/x/os-instance-actions": (200, {"instanceActions": [action]}),
        "/servers/x/os-instance-actions/r": (200, {"instanceAction": action}),
    }
    return nova.migrator.follow(ATTEMPT)


@pytest.mark.parametrize(
    ("state", "outcome", "detail"),
    [
        (("B", "PAUSED", "completed"), "moved", ""),
        (("b", "ACTIVE", "running"), "under_way", ""),
        (("b", "VERIFY_RESIZE", "confirmed", "migration"), "under_way", ""),
        ((None, "UNKNOWN", "completed"), "under_way", "cannot reach the server's cell"),
        (("a", "SOFT_DELETED", "error"), "deleted", ""),
        (("a", "ACTIVE", "error"), "failed", "The cause was: No valid host."),
        (("c", "ACTIVE", "completed"), "failed", "Nova has the server on c"),
        (("b", "VERIFY_RESIZE", "finished", "resize"), "failed", "Somebody else"),
        (("c", "VERIFY_RESIZE", "finished", "migration"), "failed", "Somebody else"),
    ],
)
def test_a_move_is_judged_by_where_the_server_is(nova, state, outcome, detail):
    ending = follow(nova, *state)
    assert (ending.outcome, nova.posted) == (outcome, [])
    assert detail in (ending.detail or "")


def test_a_server_in_error_has_not_moved_even_if_it_is_on_its_target(nova):
    ending = follow(nova, "b", "ERROR", "error", fault={"message": "libvirt is gone"})
    assert (ending.outcome, ending.detail[-16:]) == ("failed", "libvirt is gone.")


def test_a_migration_that_nova_never_closes_is_not_awaited_for_ever(nova, monkeypatch):
    monkeypatch.setattr(migrator, "_TIDYING_SECONDS", 0)
    assert follow(nova, "a", "ACTIVE", "running").outcome == "failed"


def test_a_refused_confirmation_is_tried_again_for_a_while(nova):
    nova.answers["/servers/x/action"] = (409, {"conflictingRequest": {"message": "It is locked."}})
    unconfirmed = (nova, "b", "VERIFY_RESIZE", "finished", "migration")
    assert follow(*unconfirmed).outcome == "under_way"
    nova.migrator.settling_seconds = 0
    assert follow(*unconfirmed).detail.endswith("Nova answered 409: It is locked.")
    assert nova.posted == [{"confirmResize": None}] * 2


def test_a_deleted_server_is_told_from_a_call_that_is_not_allowed(nova):
    nova.answers["/os-migrations"] = (200, {"migrations": []})
    assert nova.migrator.follow(ATTEMPT).outcome == "deleted"
    nova.answers["/servers/x"] = (403, {})
    with pytest.raises(SchedulerError, match=r"check the credentials in \[nova\]"):
        nova.migrator.follow(ATTEMPT)
