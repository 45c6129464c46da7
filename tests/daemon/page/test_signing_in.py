"""How a browser gets in, and what its cookie is good for."""

import signal
import time

import pytest
from playwright.sync_api import expect

from scheduler_service.daemon.http import page as the_page
from scheduler_service.daemon.http.page import signing_in
from tests.support import browser, faults, servers
from tests.support.api import READER, WRITER
from tests.support.cloud import Cloud, host

pytestmark = pytest.mark.xdist_group("browser")


@pytest.fixture
def cloud():
    return Cloud([host("rack 1/a&b")])


def test_a_shared_link_survives_the_sign_in_and_the_token_is_in_no_address(page, serve, cloud):
    addresses = []
    page.on("request", lambda request: addresses.append(request.url))
    shared = serve(cloud) + "host?name=rack+1%2Fa%26b"
    page.goto(shared)
    browser.sign_in(page, "a mistake")
    expect(page.get_by_role("alert")).to_have_text("That token is not valid.")
    browser.sign_in(page, f" {READER} ")

    expect(page.get_by_role("heading", level=1)).to_have_text("rack 1/a&b")
    assert page.url == shared
    [cookie] = page.context.cookies()
    assert (cookie["httpOnly"], cookie["sameSite"]) == (True, "Lax")
    assert READER not in " ".join([*addresses, cookie["value"], page.content()])

    page.get_by_role("button", name="Sign out").click()
    expect(page.get_by_label("Token")).to_be_visible()
    assert page.context.cookies() == []


def test_no_view_is_shown_without_a_valid_token(page, serve, cloud):
    url = serve(cloud)
    paths = {route.path for route in the_page.router().routes if "GET" in route.methods}
    views = [path for path in paths if not path.startswith("/static")]
    assert len(views) >= 10
    for headers in ({}, {"Authorization": "Bearer x"}, {"Cookie": f"{signing_in.COOKIE}=a.b.c"}):
        for view in views:
            reply = page.request.get(f"{url}{view[1:]}?name=x", headers=headers)
            assert (reply.status, "rack 1" in reply.text()) == (401, False)
            assert "default-src 'none'" in reply.headers["content-security-policy"]
    assert page.request.get(url, headers={"Authorization": f"Bearer {READER}"}).ok


def test_the_cookie_is_worth_nothing_to_the_api_even_if_a_writer_got_it(page, serve, cloud):
    url = serve(cloud)
    assert page.request.post(url + "sign-in", form={"token": WRITER}).ok
    assert page.request.get(url + "v1/status").status == 401
    assert page.request.post(url + "v1/placements", data={"resources": {"VCPU": 1}}).status == 401
    assert cloud.claims() == []


def test_any_worker_accepts_the_cookie_until_its_token_is_withdrawn(page, tmp_path, manage):
    port = faults.free_port()

    def configure(reader):
        return servers.write_config(
            tmp_path / "scheduler.conf",
            database={"connection": f"sqlite:///{tmp_path}/scheduler.sqlite"},
            scheduler={"rpc": False, "workers": 2},
            api={"bind": f"127.0.0.1:{port}", "reader_tokens": reader},
        )

    def statuses():  # Each call has a connection of its own, so either worker may take it.
        return {page.request.get(url, headers={"Connection": "close"}).status for _ in range(10)}

    url, config = f"http://127.0.0.1:{port}/", configure(READER)
    manage("--config-file", config, "db", "sync")
    with servers.Daemon(config) as daemon:
        daemon.wait_ready(120)
        assert page.request.post(url + "sign-in", form={"token": READER}).ok
        [cookie] = page.context.cookies()
        assert statuses() == {200}
        configure(WRITER)
        daemon.process.send_signal(signal.SIGHUP)
        servers.wait_until(lambda: statuses() == {401}, 60)
        page.goto(url)
        expect(page.get_by_role("alert")).to_contain_text("its token was withdrawn")
    assert READER not in daemon.log and cookie["value"] not in daemon.log


def test_a_session_ends_after_a_shift(page, visit, cloud, monkeypatch):
    url, later = visit(cloud), time.time() + signing_in.SESSION_SECONDS + 5
    monkeypatch.setattr(time, "time", lambda: later)
    assert page.request.get(url).status == 401


@pytest.mark.parametrize("wanted", ["//elsewhere.test/", "https://elsewhere.test", "\\\\a\r\nb: c"])
def test_the_sign_in_leads_only_to_this_server(page, serve, cloud, wanted):
    form = {"token": READER, "wanted": wanted}
    reply = page.request.post(serve(cloud) + "sign-in", form=form, max_redirects=0)
    assert (reply.status, reply.headers["location"][:2]) == (303, "./")
