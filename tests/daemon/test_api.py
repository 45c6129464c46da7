"""The HTTP API's routes, on a real server over a fleet in memory."""

import itertools
import re
from concurrent.futures import ThreadPoolExecutor

import pytest

from scheduler_service.daemon.calls import Calls
from scheduler_service.daemon.http import api
from scheduler_service.exceptions import NoValidHost
from scheduler_service.model.sizes import MAX_REQUEST
from tests.support.api import READER, WRITER, Client, LikeRpc, serving
from tests.support.cloud import VM, Cloud, guest, host, ram

PLACE = "/v1/placements"
SUBJECTS = {"host": "kvm-1", "uuid": "web-1", "request_id": "req-1"}
WRITES = {"select_destinations", "confirm", "revert", "release", "renew", "heartbeat"}
WRITES |= {"report_host", "switch_host", "remove_host"}


def small_cloud():
    cloud = Cloud([host("kvm-1", instances=[guest("old")]), host("kvm-2"), host("kvm-3", 8)])
    cloud.ask(["web-1"], "req-1")
    return cloud


@pytest.fixture
def cloud():
    return small_cloud()


@pytest.fixture
def call(cloud):
    with serving(cloud.manager) as client:
        yield client


@pytest.fixture(scope="module")
def unchanging():
    """A server for the calls that must change nothing."""
    manager = small_cloud().manager
    before = manager.export_fleet(), manager.hosts()
    with serving(manager) as client:
        yield client
    assert (manager.export_fleet(), manager.hosts()) == before


def try_route(client, route):
    path = re.sub(r"\{(\w+)\}", lambda name: SUBJECTS[name[1]], route.path)
    return client(route.method, f"/v1{path}", route.example)


def is_read_only(route, status):
    if route.name.startswith("plan_"):  # Some plans need options that their example lacks.
        return status in (200, 422)
    return status == (403 if route.name in WRITES else 200)


every_route = pytest.mark.parametrize("route", api.ROUTES, ids=lambda route: route.name)


@every_route
@pytest.mark.parametrize("token", [None, "wrong", WRITER[:-1], WRITER + "x"])
def test_no_route_answers_without_a_valid_token(unchanging, route, token):
    reply = try_route(Client(unchanging.port, token), route)
    assert (reply.status, reply.headers["WWW-Authenticate"]) == (401, "Bearer")
    assert reply.headers["Content-Type"] == "application/problem+json"


@every_route
def test_a_reader_may_call_only_the_routes_that_change_nothing(unchanging, route):
    assert is_read_only(route, try_route(Client(unchanging.port, READER), route).status)


def test_a_plan_is_made_for_a_reader_but_claimed_only_for_a_writer(call, cloud):
    reader, path = Client(call.port, READER), "/v1/plans/relocate"
    [move] = reader("POST", path, {"uuid": "old"}).json["moves"]
    assert (move["instance_uuid"], move["from"]) == ("old", "kvm-1")
    assert reader("POST", path, {"uuid": "old", "claim": "true"}).status == 403
    assert len(cloud.manager.claims()) == 2
    assert call("POST", path, {"uuid": "old", "claim": True}).json["claimed"]
    assert len(cloud.manager.claims()) == 3


def test_upkeep_is_planned_over_http(call, cloud):
    cloud.manager.confirm(["web-1"])
    assert len(call("POST", "/v1/plans/maintenance", {"max_down": 1}).json["rounds"]) == 3
    assert len(call("POST", "/v1/plans/consolidate", {}).json["emptied"]) == 1
    reply = call("POST", "/v1/plans/make-room", {"request": {"resources": ram(64)}}).json
    assert (reply["fits_before"], reply["fits_after"], len(reply["moves"])) == (0, 1, 1)


def test_a_reader_may_ask_for_a_dry_run(unchanging):
    reply = Client(unchanging.port, READER)("POST", f"{PLACE}?dry_run=true", {"resources": VM})
    [placement] = reply.json["placements"]
    assert (reply.status, placement["claim_id"]) == (200, None)


def test_a_shadow_run_serves_reads_and_refuses_even_a_writers_changes(cloud):
    with serving(cloud.manager, Calls(cloud.manager, is_read_only=True)) as call:
        assert all(is_read_only(route, try_route(call, route).status) for route in api.ROUTES)
        dry_run = call("POST", f"{PLACE}?dry_run=true", {"resources": VM})
    assert (dry_run.status, "shadow run" in dry_run.json["detail"]) == (403, True)


def test_the_description_needs_no_token_and_has_every_route(unchanging):
    paths = Client(unchanging.port, None).get("/v1/openapi.json")["paths"]
    described = [operation["operationId"] for each in paths.values() for operation in each.values()]
    assert sorted(described) == sorted({route.name for route in api.ROUTES})


@pytest.mark.parametrize(
    ("method", "path", "body", "status", "detail"),
    [
        ("POST", PLACE, b'{"resources": ', 422, "not valid JSON: it ends too soon"),
        ("POST", PLACE, b"[" * 100_000, 422, "nested too deeply"),
        ("POST", PLACE, b'{"resources": {"VCPU": 1, "VCPU": 2}}', 422, "VCPU is given twice"),
        ("POST", PLACE, b"\xff\xfe\xfd", 422, "not UTF-8"),
        ("POST", PLACE, b'{"resources": {"VCPU": %s}}' % (b"9" * 5000), 422, "4300 digits"),
        ("POST", PLACE, b'{"resources": {"\\ud800": 1}}', 422, "request"),
        ("POST", PLACE, {"resources": VM, "zone": "a"}, 422, "unknown key `zone`"),
        ("POST", PLACE, [], 422, "expected `object`"),
        ("POST", f"{PLACE}?dryrun=true", {"resources": VM}, 422, "query: unknown key `dryrun`"),
        ("POST", f"{PLACE}?dry_run", {"resources": VM}, 422, "query.dry_run: expected `bool`"),
        ("POST", f"{PLACE}?dry_run=1&dry_run=0", {"resources": VM}, 422, "query.dry_run"),
        ("POST", PLACE, b" " * (MAX_REQUEST + 1), 413, "8 MiB"),
        ("POST", "/v1/claims/confirm", {"instance_uuids": ["web-1", "x"]}, 422, "x has no claim"),
        ("POST", "/v1/claims/revert", None, 422, "missing key `instance_uuids`"),
        ("POST", "/v1/capacity?without=x", {"resources": VM}, 422, "no host named x"),
        ("POST", "/v1/plans/rebalance", {"most": 1}, 422, "unknown key `most`"),
        ("POST", "/v1/plans/relocate", {"uuid": "old", "exclude": ["\ud800"]}, 422, ""),
        ("GET", "/v1/hosts?limit=0", None, 422, "query.limit"),
        ("GET", "/v1/hosts/x", None, 404, "there is no host named x"),
        ("GET", "/v1/hosts/a%00b", None, 422, "control character"),
        ("GET", "/v1/decisions/x", None, 404, "no decision is stored for request x"),
        ("GET", "/v1/instances/x", None, 404, "instance x has no claim"),
        ("POST", "/v1/hosts/x/heartbeat", None, 404, "there is no host named x"),
        ("PUT", "/v1/hosts/x", host("y"), 422, "the path names x, but the body names y"),
        ("PATCH", "/v1/hosts/kvm-1", {}, 422, "give enabled, forced_down or both"),
        ("PATCH", "/v1/hosts/kvm-1", {"disabled_reason": "x"}, 422, "enabled set to false"),
        ("DELETE", "/v1/hosts/kvm-1", None, 422, "still holds claims"),
        ("DELETE", "/v1/status", None, 405, "Method Not Allowed"),
        ("GET", "/v1/nothing", None, 404, "Not Found"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_bad_input_gets_a_problem_that_names_the_cause(
    unchanging, method, path, body, status, detail
):
    reply = unchanging(method, path, body)
    assert (reply.status, reply.json["status"]) == (status, status), reply.json
    assert reply.headers["Content-Type"] == "application/problem+json"
    assert detail in reply.json["detail"]


def test_a_refusal_has_its_causes_and_can_be_explained(call):
    refusal = call("POST", PLACE, {"resources": ram(100)})
    request_id = refusal.json["request_id"]
    assert (refusal.status, refusal.json["causes"]) == (409, {"MEMORY_MB": 3})
    assert refusal.headers["X-Request-Id"] == request_id
    explained = call.get(f"/v1/decisions/{request_id}?host=kvm-3")
    assert (explained["outcome"], explained["why_not"]["host"]) == ("refused", "kvm-3")


def test_a_repeat_claims_nothing_more_even_if_it_names_no_instance(call, cloud):
    request = {"resources": VM, "num_instances": 2}
    with ThreadPoolExecutor(4) as pool:
        replies = list(pool.map(lambda _: call("POST", PLACE, request, "mine").json, range(4)))
    assert replies == [replies[0]] * 4
    assert call("POST", PLACE, dict(reversed(request.items())), "mine").json == replies[0]
    assert len(cloud.manager.claims()) == 2 + 2


def test_other_calls_never_get_the_same_made_up_uuids(call):
    asked = [(ram(1), "mine"), (ram(2), "mine"), (ram(1), "yours"), (ram(1), None), (ram(1), None)]
    replies = [call("POST", PLACE, {"resources": size}, name).json for size, name in asked]
    assert len({reply["placements"][0]["instance_uuid"] for reply in replies}) == len(asked)


def test_an_old_claim_id_confirms_nothing(call):
    request = {"resources": VM, "instance_uuids": ["new"]}
    old, new = (call("POST", PLACE, request).json["placements"][0]["claim_id"] for _ in range(2))
    for claim_id, status, state in ((old, 422, "pending"), (new, 200, "confirmed")):
        body = {"instance_uuids": ["new"], "claim_ids": [claim_id]}
        assert call("POST", "/v1/claims/confirm", body).status == status
        assert call.get("/v1/claims?instance_uuid=new")["claims"][0]["state"] == state


def test_a_pending_claim_can_be_renewed_and_reverted(call, cloud):
    body, listed = {"instance_uuids": ["web-1"]}, "/v1/claims?instance_uuid=web-1"
    for _ in range(2):
        cloud.now += 1000
        assert call("POST", "/v1/claims/renew", body).json == {"renewed": ["web-1"]}
    assert call.get(listed)["claims"]
    assert call("POST", "/v1/claims/revert", body).json == {"reverted": ["web-1"]}
    assert not call.get(listed)["claims"]


def test_a_host_is_reported_switched_and_removed(call, cloud):
    def shown(*keys):
        [node] = call.get("/v1/hosts/new")["hosts"]
        return [node[key] for key in keys]

    report = {"inventory": {"VCPU": 4, "MEMORY_MB": 8192}, "instances": [guest("mine")]}
    assert call("PUT", "/v1/hosts/new?heartbeat=true", report).json == {"reported": "new"}
    cloud.now += 61
    assert shown("up", "instances") == [False, 1]
    call("POST", "/v1/hosts/new/heartbeat")
    assert shown("up") == [True]
    switches = {"enabled": False, "disabled_reason": "A fan.", "forced_down": True}
    assert call("PATCH", "/v1/hosts/new", switches).json == {"disabled": ["new"], "down": ["new"]}
    assert shown("enabled", "disabled_reason", "up") == [False, "A fan.", False]
    call("PATCH", "/v1/hosts/new", {"enabled": True})
    assert shown("enabled", "up", "forced_down") == [True, False, True]
    assert call("DELETE", "/v1/hosts/new?force=true").json == {"removed": ["new"]}
    assert call("GET", "/v1/hosts/new").status == 404


def test_capacity_counts_what_fits_without_some_hosts(unchanging):
    reply = unchanging(
        "POST", "/v1/capacity?without=kvm-1&without=kvm-2&by=zone", {"resources": VM}
    )
    assert (reply.json["fits"], reply.json["by"]) == (2, {"nova": 2})


def test_an_overload_gets_503_and_says_when_to_try_again(cloud, monkeypatch):
    monkeypatch.setattr("scheduler_service.daemon.calls.OVERLOAD_SECONDS", 0.05)
    calls = Calls(cloud.manager, threads=2)
    with serving(cloud.manager, calls) as call:
        with calls.admission.place():
            refused = call("POST", PLACE, {"resources": VM})
        assert (refused.status, refused.headers["Retry-After"]) == (503, "2")
        assert call("POST", PLACE, {"resources": VM}).status == 201


def test_the_same_requests_get_the_same_hosts_as_over_rpc(driver):
    def fleet():
        hosts = [host(f"h{n}", 16 + 8 * (n % 4), racks=[f"r{n % 3}"]) for n in range(9)]
        return Cloud(hosts, driver=driver)

    def outcome(api, number, request):
        uuids = [f"vm-{number}-{each}" for each in range(1 + number % 3)]
        try:
            reply = api({"request_id": f"req-{number}"}, request, uuids)
        except NoValidHost as refusal:
            return str(refusal)
        return [[choice["host"] for choice in choices] for choices in reply]

    def over_rpc(context, request, uuids):
        flags = {"return_objects": True, "return_alternates": True}
        arguments = {"spec_obj": request, "instance_uuids": uuids, **flags}
        return twin.call("select_destinations", context, **arguments)

    groups = [None, {"id": "g", "policy": "anti-affinity", "scope": "rack"}, None, None]
    requests = itertools.product((2, 4, 8, 12, 1), groups)
    twin, outcomes = fleet(), []
    with serving(fleet().manager) as client:
        for number, (gib, group) in enumerate(requests):
            request = {"resources": ram(gib), "group": group}
            outcomes.append(outcome(LikeRpc(client).select_destinations, number, request))
            assert outcomes[-1] == outcome(over_rpc, number, request)
    assert set(map(type, outcomes)) == {str, list}
