"""The API's lists: their filters, and their pages."""

import pytest

from scheduler_service.backends.memory import MemoryBackend
from scheduler_service.formats import lists
from tests.support.api import serving
from tests.support.cloud import Cloud, guest, host, ram

GROUPS = [None, {"id": "web", "policy": "anti-affinity"}, {"id": "db", "policy": "affinity"}]


def fleet():
    hosts = [
        host(
            f"H{n:02} &=é",
            racks=[f"r{n % 3}"],
            availability_zone=f"z{n % 2}",
            traits=["CUSTOM_FAST"] * (n % 4 == 0),
            enabled=n % 5 > 0,
            forced_down=n % 7 == 0,
            instances=[
                guest(f"vm-{n}-{k}", project_id=f"p{n * k % 3}", group=GROUPS[k])
                for k in range(n % 4)
            ],
        )
        for n in range(20)
    ]
    aggregates = [
        {"name": f"a{n}", "hosts": [each["host"] for each in hosts[n:9]], "metadata": {"n": n}}
        for n in range(5)
    ]
    cloud = Cloud(hosts, aggregates)
    cloud.ask(["vm-1-0", "new-1", "new-2"], project_id="p0")  # The first of these is a move.
    return cloud


@pytest.fixture(scope="module")
def served():
    cloud = fleet()
    with serving(cloud.manager) as client:
        yield cloud.manager, client


def listed(client, name, query=""):
    pages = list(client.pages(f"/v1/{name}?limit=3&{query}"))
    assert all(len(page[name]) <= 3 for page in pages)
    return [entry for page in pages for entry in page[name]]


@pytest.mark.parametrize(
    ("query", "wanted"),
    [
        ("", lambda host: True),
        ("host=h03+%26%3D%C3%A9", lambda host: host["host"].startswith("H03")),
        ("rack=r1", lambda host: "r1" in host["racks"]),
        ("aggregate=a2", lambda host: "a2" in host["aggregates"]),
        ("trait=custom_fast", lambda host: host["traits"]),
        ("enabled=false", lambda host: not host["enabled"]),
        ("up=true&availability_zone=z0", lambda h: h["up"] and h["availability_zone"] == "z0"),
    ],
)
def test_the_pages_of_hosts_add_up_to_those_that_match(served, query, wanted):
    manager, client = served
    assert listed(client, "hosts", query) == list(filter(wanted, manager.hosts())) != []


@pytest.mark.parametrize("most_searched", [2, 5000])
@pytest.mark.parametrize(
    ("query", "wanted"),
    [
        ("", lambda claim: True),
        ("state=pending", lambda claim: claim["state"] == "pending"),
        ("instance_uuid=VM-1-0", lambda claim: claim["instance_uuid"] == "vm-1-0"),
        ("rack=r1", lambda claim: int(claim["host"][1:3]) % 3 == 1),
        (
            "project_id=p0&state=confirmed",
            lambda c: c["project_id"] == "p0" and not c["expires_at"],
        ),
    ],
)
def test_the_pages_of_claims_add_up_to_those_that_match(
    served, monkeypatch, most_searched, query, wanted
):
    monkeypatch.setattr(lists, "_MOST_SEARCHED", most_searched)
    manager, client = served
    assert listed(client, "claims", query) == list(filter(wanted, manager.claims())) != []


@pytest.mark.parametrize(
    "path", ["hosts?rack=x", "claims?project_id=x", "claims?instance_uuid=x", "aggregates?host=x"]
)
def test_a_filter_that_nothing_matches_gives_an_empty_list(served, path):
    assert served[1].get(f"/v1/{path}") == {path.partition("?")[0]: [], "next": None}


def test_aggregates_and_groups_are_paged_and_filtered(served):
    manager, client = served
    assert listed(client, "aggregates") == manager.export_fleet()["aggregates"]
    of_host = listed(client, "aggregates", "host=h01+%26%3D%C3%A9")
    assert [each["name"] for each in of_host] == ["a0", "a1"]
    groups = listed(client, "groups")
    held = {(c["group"]["id"], c["project_id"]) for c in manager.claims() if c["group"]}
    assert [(each["id"], each["project_id"]) for each in groups] == sorted(held)
    assert listed(client, "groups", "project_id=p1&id=web") == [groups[-2]]
    assert {each["id"] for each in listed(client, "groups", "policy=affinity")} == {"db"}


def test_paging_neither_repeats_nor_skips_when_hosts_come_and_go():
    cloud = Cloud([host(name) for name in "bcdef"])
    with serving(cloud.manager) as client:
        first = client.get("/v1/hosts?limit=2")
        cloud.manager.remove_hosts(["b", "c"])
        cloud.load({"hosts": [host("a")]})
        rest = [each["host"] for page in client.pages(first["next"]) for each in page["hosts"]]
    assert rest == ["d", "e", "f"]


def check_decisions(backend):
    cloud = Cloud([host("a", 1000)], backend=backend)
    for n in range(12):
        cloud.now += 60
        ask = cloud.refusal if n % 3 == 0 else cloud.ask
        uuids = [f"vm-{n}-{k}" for k in range(30 if n == 4 else 2)]
        size = ram(2000 if n % 3 == 0 else 1)
        ask(uuids, request_id=f"req-{n}", resources=size, project_id=f"p{n % 2}")
    with serving(cloud.manager) as client:

        def found(query):
            return [int(each["request_id"][4:]) for each in listed(client, "decisions", query)]

        assert found("") == list(range(12))[::-1]
        assert found("outcome=refused") == [9, 6, 3, 0]
        assert found("project_id=p0") == [10, 8, 6, 4, 2, 0]
        assert found("project_id=p0&outcome=placed") == [10, 8, 4, 2]
        assert found("instance_uuid=VM-5-1") == found("request_id=req-5") == [5]
        assert found("since=1970-01-12T14:54:00%2B01:00") == [11, 10, 9, 8, 7]


def test_decisions_are_paged_and_filtered_in_a_database(connect):
    check_decisions(connect())


def test_decisions_are_paged_and_filtered_in_memory():
    check_decisions(MemoryBackend())
