"""The HTTP API and the page over a Nova cloud, with a real Placement and Nova's real schema."""

import pytest

from tests.support import faults, servers
from tests.support.api import TOKENS, Client
from tests.support.cloud import VM
from tests.support.openstack import new_uuid

pytestmark = pytest.mark.xdist_group("lab")


def test_a_daemon_answers_questions_about_the_cloud_and_leaves_its_hosts_to_nova(cloud):
    cloud.add_hosts("a", "b", gib=16)
    members = sorted(cloud.add_instance("a") for _ in range(2))
    cloud.add_group("anti-affinity", members)
    cloud.add_aggregate("fast", ["b"])
    port = faults.free_port()
    files = cloud.config_files(
        scheduler={"rpc": False, "workers": 2}, api={"bind": f"127.0.0.1:{port}", **TOKENS}
    )
    cloud.enter_context(servers.Daemon(files)).wait_ready(120)
    call = Client(port)

    assert call.get("/v1/status")["hosts"]["total"] == 2
    assert [each["host"] for each in call.get("/v1/hosts?aggregate=fast")["hosts"]] == ["b"]
    assert [each["instance_uuid"] for each in call.get("/v1/claims")["claims"]] == members
    assert [each["health"] for each in call.get("/v1/groups")["groups"]] == ["broken"]
    assert [each["kind"] for each in call.get("/v1/audit")["findings"]] == ["broken_group"]
    assert call("POST", "/v1/capacity", {"resources": VM}).json["fits"] == 6
    assert [each["to"] for each in call("POST", "/v1/plans/rebalance").json["moves"]] == ["b"]
    assert call("POST", "/v1/placements?dry_run=true", {"resources": VM}, "req-1").status == 200
    assert call.get("/v1/decisions/req-1")["placements"][0]["host"] == "b"
    for view in ("", "hosts", "host?name=a", "decisions", "decision?id=req-1", "shadow"):
        assert "<main" in call.get(f"/{view}")

    for method, path, body in [
        ("PUT", "/v1/hosts/a", {"inventory": VM}),
        ("PATCH", "/v1/hosts/a", {"enabled": False}),
        ("DELETE", "/v1/hosts/b", None),
        ("POST", "/v1/hosts/a/heartbeat", None),
        ("POST", "/v1/claims/release", {"instance_uuids": members}),
        ("POST", "/v1/plans/rebalance", {"claim": True}),
    ]:
        reply = call(method, path, body)
        assert (reply.status, "make this change there" in reply.json["detail"]) == (422, True)
    assert sorted(cloud.claims()) == members

    request = {"resources": VM, "instance_uuids": [uuid := new_uuid()]}
    assert call("POST", "/v1/placements", request).status == 201
    assert cloud.claims()[uuid] == ["b"]
