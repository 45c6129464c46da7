"""The package works outside the checkout, however it was installed."""

import re
import site
import subprocess
import sys
import urllib.request
import venv
from pathlib import Path

import pytest

from tests.support import api, faults
from tests.support.deployment import Deployment

ROOT = Path(__file__).parents[1]
OFFLINE = ["--no-deps", "--no-index", "--no-build-isolation", "--no-cache-dir"]


def run(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, timeout=300, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """A repository with the checkout's files as they are now, less those that git ignores."""
    path = tmp_path_factory.mktemp("repository")
    git = ["git", f"--git-dir={path}", f"--work-tree={ROOT}"]
    git += ["-c", "user.name=test", "-c", "user.email=test@example.org"]
    run("git", "init", "--bare", path)
    run(*git, "add", "--all", cwd=ROOT)
    run(*git, "commit", "--message=Copy the checkout", cwd=ROOT)
    return path


@pytest.fixture(params=["wheel", "git"])
def programs(request, repository, tmp_path):
    """Install the package in a new environment, which borrows the libraries of this one."""
    source, home = f"git+{repository.as_uri()}", tmp_path / "environment"
    if request.param == "wheel":
        run("git", "clone", repository, clone := tmp_path / "clone")
        run(sys.executable, "-m", "pip", "wheel", *OFFLINE, "--wheel-dir", tmp_path, clone)
        [source] = tmp_path.glob("*.whl")
    venv.create(home, symlinks=True)
    packages = site.getsitepackages([str(home)])[0]
    Path(packages, "libraries.pth").write_text("\n".join(site.getsitepackages()))
    pip = [home / "bin/python", "-I", "-m", "pip"]
    run(*pip, "install", *OFFLINE, "--ignore-installed", "--no-compile", source)
    return home / "bin"


def test_the_installed_daemon_serves_rpc_http_and_the_page(programs, broker, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("PYTHONPATH", raising=False)
    found = run(programs / "python", "-c", "import scheduler_service as s; print(s.__file__)")
    assert found.startswith(str(programs.parent))
    assert "select" in run(programs / "scheduler-manage", "--help")

    database = f"sqlite:///{tmp_path}/scheduler.sqlite"
    hosts = [{"host": "gpu1", "inventory": {"CUSTOM_GPU": 2}}]
    port = faults.free_port()
    options = {"bind": f"127.0.0.1:{port}", **api.TOKENS}
    with Deployment(tmp_path, broker, database, hosts) as deployment:
        deployment.start(command=[programs / "scheduler-service"], api=options)
        request = {"resources": {"CUSTOM_GPU": 1}}
        [[choice, *_]] = deployment.api.select_destinations(None, request)
        assert choice["host"] == "gpu1"
        reply = api.Client(port)("POST", "/v1/placements", request)
        assert (reply.status, reply.json["placements"][0]["host"]) == (201, "gpu1")

        page = fetched(port, "hosts")
        assert "gpu1" in page
        files = set(re.findall(r'"\./(static/[^"]+)"', page))
        assert len(files) >= 3
        assert all(fetched(port, path) for path in files)


def fetched(port, path):
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    opener.addheaders = [("Authorization", f"Bearer {api.READER}")]
    with opener.open(f"http://127.0.0.1:{port}/{path}") as reply:
        return reply.read().decode()
