"""One large request must not hurt the others, the database or the worker's memory."""

import hashlib
import json
import threading
from concurrent.futures import ThreadPoolExecutor

import msgspec
import pytest
import sqlalchemy as sa

from scheduler_service.backends.sql import decision_records, tables
from scheduler_service.exceptions import InvalidRequest
from scheduler_service.formats import request as requests
from scheduler_service.model.history import Query
from tests.backends.test_databases import sql
from tests.support import work
from tests.support.cloud import VM, Cloud, guest, host

VAST = {"host": "a", "inventory": {"VCPU": 10**6, "MEMORY_MB": 10**9}}


def specs(kilobytes, salt=""):
    return {f"note{n}": f"{salt}-{n}".ljust(4000, "x") for n in range(kilobytes // 4)}


def names(count):
    return [f"{number:036}" for number in range(count)]


def test_what_parts_share_is_held_hashed_and_stored_once(database, connect, monkeypatch):
    hashed, blake2b = [], hashlib.blake2b
    monkeypatch.setattr(
        hashlib, "blake2b", lambda text, **k: hashed.append(len(text)) or blake2b(text, **k)
    )
    cloud = Cloud([VAST], backend=connect())
    parts = [{"flavor_name": f"f{number}"} for number in range(250)]
    request = {"parts": parts, "extra_specs": specs(80) | {"admin_password": "x"}}
    assert cloud.place(names(250), request_id="big", **request) == ["a"] * 250
    assert 80_000 < sum(hashed) < 200_000
    with sql(database) as connection:
        assert (
            sum(map(len, filter(None, connection.scalars(sa.select(tables.history.c.body)))))
            < 200_000
        )
    [stored] = connect().decisions.of_request("big")
    assert [part.requirements.flavor_name for part in stored.request.parts] == [
        p["flavor_name"] for p in parts
    ]
    assert len({id(part.requirements.extra_specs) for part in stored.request.parts}) == 1
    assert specs(80).items() < dict(stored.request.parts[-1].requirements.extra_specs).items()
    shown = cloud.explain()["request"]
    assert len(json.dumps(shown)) < 200_000
    assert requests.decode(shown, None, cloud.manager.rulebook) == stored.request


def test_shared_keys_are_decoded_once():
    def cost(parts):
        request = {"resources": VM, "parts": [{}] * parts, "extra_specs": specs(80)}
        return work.calls(lambda: requests.decode(request, None, rulebook))

    rulebook = Cloud().manager.rulebook
    assert cost(250) < 250 * 70


def test_a_decision_that_is_larger_than_a_packet_is_stored_whole(database, connect):
    cloud = Cloud([VAST], backend=(backend := connect()))
    cloud.place()
    [small] = backend.decisions.of_request(cloud.last_request_id)
    large = msgspec.structs.replace(small, request_id="large", driver='é"' * 5_000_000)
    assert len(decision_records.encode(large).encode()) > 16 * 2**20
    backend.decisions.record(large)
    assert backend.decisions.of_request("large") == [large]
    assert list(backend.decisions.search(Query())) == [large, small]
    assert list(backend.decisions.events(0)) == [small, large]
    assert backend.decisions.purge(cloud.now + 1, cloud.now + 1)["decisions"] == 2
    with sql(database) as connection:
        assert not connection.execute(tables.history.select()).all()


@pytest.mark.parametrize("empty_database", ["mariadb"], indirect=True)
def test_a_record_that_the_server_cannot_take_fails_only_its_own_call(connect):
    cloud = Cloud([VAST], backend=connect())
    text = {f"k{n}": '"' * 4096 for n in range(1000)}
    heavy = host(
        "b",
        instances=[
            guest(
                "heavy",
                request={
                    "extra_specs": text,
                    "image_properties": {"k": "v"} | dict(list(text.items())[:100]),
                },
            )
        ],
    )
    start = threading.Barrier(5)

    def after_start(action):
        start.wait()
        return action()

    with ThreadPoolExecutor(5) as pool:
        bad = pool.submit(after_start, lambda: cloud.load({"hosts": [heavy]}))
        good = [
            pool.submit(after_start, lambda: [cloud.place() for _ in range(30)]) for _ in range(4)
        ]
    with pytest.raises(InvalidRequest, match="max_allowed_packet, heavy is too large"):
        bad.result()
    assert [each.result() for each in good] == [[["a"]] * 30] * 4


@pytest.mark.parametrize(
    ("count", "request_", "complaint"),
    [
        (1, lambda: {"extra_specs": specs(1100)}, "traits of one instance take 1,1"),
        (9, lambda: {"parts": [{"extra_specs": specs(1000)}] * 9}, "request: as JSON it takes 9,0"),
        (500, lambda: {"parts": [{}] * 500, "extra_specs": specs(80)}, "what they share takes 40,"),
        (500, lambda: {"extra_specs": specs(80)}, "name fewer instances in each call"),
    ],
)
def test_a_request_that_is_too_large_is_refused(count, request_, complaint):
    cloud = Cloud([VAST])
    with pytest.raises(InvalidRequest, match=complaint):
        cloud.place(count, **request_())
    assert not cloud.claims()


def test_a_report_or_a_spec_of_novas_that_is_too_large_is_refused():
    with pytest.raises(InvalidRequest, match="host: as JSON it takes"):
        Cloud().call("report_host", host=host("a", stats={"x": "x" * 2**24}))
    with pytest.raises(InvalidRequest, match="spec_obj: as JSON it takes"):
        Cloud().call(
            "select_destinations", request_spec={"instance_properties": {}, "image": "x" * 2**23}
        )


def test_the_largest_batch_may_name_its_instances_twice():
    uuids, rulebook = names(100_000), Cloud(max_instances_per_request=100_000).manager.rulebook
    request = {"resources": VM, "instance_uuids": uuids, "extra_specs": specs(800)}
    assert requests.decode(request, uuids, rulebook).count == 100_000


def test_claims_from_many_calls_cannot_all_be_rewritten_in_one():
    cloud, uuids = Cloud([VAST]), names(60)
    for half in (uuids[:30], uuids[30:]):
        cloud.place(half, extra_specs=specs(800))
    for call in (cloud.place, cloud.manager.confirm, cloud.manager.renew, cloud.manager.revert):
        with pytest.raises(InvalidRequest, match="name fewer instances"):
            call(uuids)
    cloud.manager.release(uuids)
    assert not cloud.claims()


def test_large_requests_that_are_released_leave_little_in_memory():
    cloud = Cloud([VAST])

    def churn():
        for uuid in names(600):
            cloud.place([uuid], extra_specs=specs(400, uuid))
            cloud.manager.release([uuid])

    assert work.memory(churn)[0] < 8 * 2**20
