from contextlib import ExitStack

import pytest
from playwright.sync_api import expect

from tests.conftest import needing
from tests.support import browser
from tests.support.api import READER, serving

expect.set_options(timeout=30_000)  # The machine may be busy.


@pytest.fixture(scope="package")
def chromium():
    with needing(), browser.chromium() as running:
        yield running


@pytest.fixture
def serve():
    """Each call serves a cloud's page, and returns its address."""
    with ExitStack() as stack:
        yield lambda cloud: f"http://127.0.0.1:{stack.enter_context(serving(cloud.manager)).port}/"


@pytest.fixture
def page(chromium):
    """A tab that fails the test if a script fails, or if the content policy is broken."""
    with chromium.new_context() as context:
        tab, faults = context.new_page(), []
        tab.on("pageerror", faults.append)
        tab.on("console", lambda line: "Security Policy" in line.text and faults.append(line.text))
        yield tab
    assert faults == []


@pytest.fixture
def visit(page, serve):
    """Sign in to a cloud's page, at a view. Return the page's address."""

    def visit(cloud, view=""):
        url = serve(cloud)
        page.goto(url + view)
        browser.sign_in(page, READER)
        page.get_by_role("button", name="Sign out").wait_for()
        return url

    return visit
