"""Real daemons: a frozen worker's old call has no effect, and a lapse is seen by operators."""

import re
import textwrap
from pathlib import Path

import pytest

from scheduler_service.exceptions import Unavailable
from tests.support import servers
from tests.support.cloud import VM, guest, host
from tests.support.deployment import Deployment, persistently

HOSTS = [host("a", instances=[guest("x")]), host("b"), host("c")]

# SQLite cannot take its lock back from a worker that happens to be frozen while it holds it.
pytestmark = pytest.mark.parametrize("empty_database", ["mariadb"], indirect=True)


@pytest.fixture
def deployment(tmp_path, broker, database):
    with Deployment(tmp_path, broker, database, HOSTS) as made:
        yield made


def test_a_confirm_that_waited_in_a_frozen_worker_does_not_confirm_a_later_move(deployment):
    daemon = deployment.start()
    [worker], impatient = daemon.workers(), deployment.client(timeout=3)
    impatient.ping()
    worker.suspend()
    try:
        with pytest.raises(Unavailable):
            impatient.confirm(None, ["x"])
        deployment.cloud.call("confirm", instance_uuids=["x"])
        deployment.cloud.place(["x"], force_hosts=["b"])
    finally:
        worker.resume()
    servers.wait_until(lambda: "while this call was waiting" in daemon.log)
    persistently(deployment.api.revert, None, ["x"])
    assert deployment.cloud.claims() == [("x", "a", "confirmed")]


def test_a_lapse_is_logged_and_counted_and_renewing_prevents_it(deployment, manage):
    with servers.refusing_port() as port:
        pass
    daemon, api = deployment.start(claim_ttl=3, metrics_bind=f"127.0.0.1:{port}"), deployment.api
    api.select_destinations(None, {"resources": VM, "force_hosts": ["b"]}, ["x"])
    [[choice, *_]] = api.select_destinations(None, {"resources": VM}, ["y"])
    lapsed = "The move of instance x to b has lapsed"
    servers.wait_until(lambda: api.renew(None, ["y"]) or lapsed in daemon.log)
    api.confirm(None, ["y"], claim_ids=[choice["claim_id"]])
    counted = 'scheduler_claims_lapsed_total{kind="move"} 1.0'
    servers.wait_until(lambda: counted in servers.fetch(port, "/metrics"))
    config = deployment.directory / "scheduler.conf"
    assert "has lapsed" in manage("--config-file", config, "claim", "renew", "x").err


def test_the_calls_on_the_claims_page_work_as_it_says(deployment):
    deployment.start()
    page = (Path(__file__).parents[2] / "docs/claims.rst").read_text()
    blocks = re.findall(r"\.\. code:: python\n\n((?:    .*\n)+)", page)
    names, seen = {"api": deployment.api}, []
    for block in blocks:
        exec(textwrap.dedent(block), names)
        claims = [c for c in deployment.cloud.manager.claims() if c["instance_uuid"] == "vm-1"]
        seen.append([(c["host"], c["state"], c["resources"]["VCPU"]) for c in claims])
    expected = [("b", 2), ("c", 2), ("c", 4), ("a", 4)]
    assert seen == [[(name, "confirmed", cpus)] for name, cpus in expected] + [[]]
