"""In CI, a test may skip only because public data is missing."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

SKIPPING_MODULE = """
import pytest

pytest.importorskip("not_installed")
"""
SKIPPING_TESTS = """
import pytest

from tests.conftest import needing
from tests.support import public_data, servers

@pytest.fixture
def server():
    with needing():
        raise servers.Missing("the server is not there")

def test_missing_server(server): ...

def test_skip():
    pytest.skip("a reason")

@pytest.mark.skipif(True, reason="a reason")
def test_skipif(): ...

def test_importorskip():
    pytest.importorskip("not_installed")

def test_missing_public_data():
    with needing():
        public_data.find("not-there")
"""


@pytest.mark.parametrize(
    ("ci", "totals", "failed"),
    [
        ("", "6 skipped", set()),
        (
            "true",
            "2 failed, 1 skipped, 3 errors",
            {"test_module", "test_missing_server", "test_skip", "test_skipif", "test_importorskip"},
        ),
    ],
)
def test_in_ci_every_skip_fails_unless_public_data_is_missing(tmp_path, ci, totals, failed):
    (tmp_path / "test_module.py").write_text(SKIPPING_MODULE)
    (tmp_path / "test_each.py").write_text(SKIPPING_TESTS)
    done = subprocess.run(
        [sys.executable, "-m", "pytest", "-p", "tests.conftest", "--continue-on-collection-errors"],
        cwd=tmp_path,
        env=os.environ | {"CI": ci, "PYTHONPATH": str(Path(__file__).parents[1])},
        capture_output=True,
        text=True,
    )
    assert f"= {totals} in " in done.stdout, done.stdout + done.stderr
    assert set(re.findall(r"(?m)^(?:FAILED|ERROR) (?:\S+::)?(\w+)", done.stdout)) == failed
    assert done.returncode == bool(failed)
