"""What the API's server does with clients that are odd, slow or greedy."""

import json
import socket
import time
from contextlib import nullcontext, suppress

import pytest

from scheduler_service.daemon.http import server
from tests.support.api import WRITER, serving
from tests.support.cloud import VM, Cloud, host

BODY = json.dumps({"resources": VM}).encode()
HEAD = f"POST /v1/placements HTTP/1.1\r\nHost: a\r\nAuthorization: Bearer {WRITER}\r\n".encode()
REST = b"Content-Length: %d\r\n\r\n%s" % (len(BODY), BODY)
CHUNKED = b"Transfer-Encoding: chunked\r\n\r\n%x\r\n%s\r\n0\r\n" % (len(BODY), BODY)
OFFER = b"Connection: Upgrade, HTTP2-Settings\r\nUpgrade: h2c\r\nHTTP2-Settings: AAMAAABk\r\n"


@pytest.fixture
def cloud():
    return Cloud([host("a")])


@pytest.fixture
def client(cloud, caplog):
    with (
        serving(cloud.manager) as served,
        socket.create_connection(("127.0.0.1", served.port), timeout=30) as connection,
    ):
        yield connection
    assert [each for each in caplog.get_records("call") if each.levelname == "ERROR"] == []


def until_closed(client):
    received = b""
    with suppress(ConnectionError):
        while more := client.recv(65536):
            received += more
    return received


@pytest.mark.parametrize(
    "pieces", [[OFFER + REST], [OFFER + REST[:-9], REST[-9:]], [OFFER + CHUNKED, b"\r\n"]]
)
def test_an_offer_of_http_2_is_passed_over_and_the_body_is_read(client, cloud, pieces):
    client.sendall(HEAD)
    for piece in pieces:
        time.sleep(0.02)
        client.sendall(piece)
    assert client.recv(65536).startswith(b"HTTP/1.1 201")
    assert len(cloud.claims()) == 1


@pytest.mark.parametrize("more", [(HEAD + REST) * 50, b"nonsense\r\n\r\n"], ids=["calls", "junk"])
def test_of_pipelined_requests_only_the_first_claims_and_it_is_answered(client, cloud, more):
    client.sendall(HEAD + REST + more)
    reply = until_closed(client)
    assert reply.startswith(b"HTTP/1.1 201") and b"connection: close" in reply
    assert reply.count(b"HTTP/1.1") == len(cloud.claims()) == 1


@pytest.mark.parametrize("start", [b"GET /", HEAD + b"X: ", HEAD + CHUNKED + b"X: "])
def test_an_endless_address_header_or_trailer_is_cut_off(client, cloud, start):
    with pytest.raises(ConnectionError):
        client.sendall(start + b"x" * 50_000_000)
    assert cloud.claims() == []


def test_the_limit_on_headers_is_for_each_request(client):
    for _ in range(3):
        client.sendall(HEAD + b"X: " + b"x" * 60_000)
        time.sleep(0.02)
        client.sendall(b"\r\n" + REST)
        assert client.recv(65536).startswith(b"HTTP/1.1 201")


@pytest.mark.parametrize("line", [b"CONNECT a:1 HTTP/1.1", b"GET /\xff HTTP/1.1", b"hello"])
def test_what_is_no_request_for_us_gets_a_400(client, line):
    client.sendall(line + b"\r\nHost: a\r\n\r\n")
    assert until_closed(client).startswith(b"HTTP/1.1 400")


def test_a_slow_sender_is_dropped_but_a_slow_answer_is_waited_for(cloud, monkeypatch):
    monkeypatch.setattr(server, "_CLIENT_SECONDS", 0.3)
    with serving(cloud.manager) as served:
        with socket.create_connection(("127.0.0.1", served.port), timeout=4) as slow:
            slow.sendall(HEAD + REST[:-1])
            assert until_closed(slow) == b""
        cloud.manager.guard_lock(lambda: nullcontext(time.sleep(0.8)))
        assert served("POST", "/v1/placements", BODY).status == 201
