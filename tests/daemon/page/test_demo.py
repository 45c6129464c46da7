"""``demo --serve``, as a newcomer runs it."""

import json
import os
import subprocess

import pytest
from playwright.sync_api import expect

from tests.support import browser
from tests.support.servers import BIN

pytestmark = pytest.mark.xdist_group("browser")


def test_one_command_serves_a_fleet_with_history_and_leaves_nothing_behind(page, tmp_path):
    command = [BIN / "scheduler-manage", "demo", "--serve", "--format", "json"]
    environment = os.environ | {"TMPDIR": str(tmp_path)}
    with subprocess.Popen(command, stdout=subprocess.PIPE, env=environment) as demo:
        try:
            url, token = json.loads(demo.stdout.readline()).values()
            page.goto(url)
            browser.sign_in(page, token)
            troubles = page.get_by_role("region", name="Needs attention").locator(".badge")
            expect(troubles).to_have_text(
                ["Down", "Overfull", "Broken group", "Refused", "Nearly full"]
            )
            for view, words in {
                "host?name=gpu-1": "A100",
                "audit": "Broken group",
                "shadow": "RAMWeigher",
            }.items():
                assert words in page.request.get(url + view).text()
            reply = page.request.get(
                url + "v1/status", headers={"Authorization": f"Bearer {token}"}
            )
            assert reply.json()["hosts"]["total"] == 52
        finally:
            demo.terminate()
    assert (demo.returncode, list(tmp_path.iterdir())) == (0, [])
