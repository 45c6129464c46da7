"""Stored records: they keep all that the model holds, and all that a newer release wrote."""

import json
from typing import get_args

import pytest
import sqlalchemy as sa
from msgspec import Struct, structs

from scheduler_service.backends.sql import tables
from scheduler_service.backends.sql.decision_records import StoredDecision, StoredDestination
from scheduler_service.backends.sql.fleet_records import CODECS
from scheduler_service.exceptions import InvalidConfiguration, InvalidRequest
from scheduler_service.model.decision import Decision, Destination
from tests.support.cloud import Cloud, guest, host, ram


def struct_in(kind):
    if isinstance(kind, type) and issubclass(kind, Struct):
        return kind
    return next(filter(None, map(struct_in, get_args(kind))), None)


def unstored_fields(model, stored):
    kept = {field.name: field.type for field in structs.fields(stored)}
    for field in structs.fields(model):
        if field.name not in kept:
            yield f"{model.__name__}.{field.name}"
        elif inner := struct_in(field.type):
            yield from unstored_fields(inner, struct_in(kept[field.name]))


def test_every_field_of_the_model_has_a_stored_field():
    pairs = [(codec.model, codec.stored) for codec in CODECS.values()]
    pairs += [(Decision, StoredDecision), (Destination, StoredDestination)]
    missing = [name for pair in pairs for name in unstored_fields(*pair)]
    assert missing == ["Decision.placements"]  # These are stored as destinations and choices.


class NewerRelease:
    """Rewrites stored JSON as a later release might."""

    def __init__(self, url):
        self._engine = sa.create_engine(url, poolclass=sa.NullPool)

    def bodies(self, table):
        with self._engine.connect() as connection:
            return [json.loads(body) for body in connection.scalars(sa.select(table.c.body))]

    def rewrite(self, table, change):
        [body] = self.bodies(table)
        change(body)
        with self._engine.begin() as connection:
            connection.execute(tables.fleet.update().values(version=tables.fleet.c.version + 1))
            version = connection.scalar(sa.select(tables.fleet.c.version))
            connection.execute(table.update().values(body=json.dumps(body), version=version))
        return body


@pytest.fixture
def newer(database):
    return NewerRelease(database)


INSTANCES, HOSTS = tables.records["instances"], tables.records["hosts"]


def test_a_claim_with_an_unknown_field_holds_its_room_and_is_never_rewritten(connect, newer):
    cloud = Cloud([host("a", 8)], backend=connect(), claim_ttl=60)
    cloud.place(["x"])
    written = newer.rewrite(INSTANCES, lambda body: body["pending"].update(novelty=[1]))
    for change in (cloud.manager.confirm, cloud.manager.revert, cloud.manager.release):
        with pytest.raises(InvalidConfiguration, match=r"newer release wrote .* instance x"):
            change(["x"])
    cloud.now += 61
    assert cloud.refusal(resources=ram(8)).causes == {"MEMORY_MB": 1}
    assert "newer release" in cloud.manager.status()["warnings"][0]["message"]
    assert newer.bodies(INSTANCES) == [written]
    assert cloud.place(["y"]) == ["a"]


def test_a_record_can_be_changed_again_once_it_is_wholly_understood(connect, newer):
    cloud = Cloud([host("a")], backend=connect())
    newer.rewrite(HOSTS, lambda body: body["inventory"][0][1].update(novelty=1))
    with pytest.raises(InvalidConfiguration, match="host a"):
        cloud.manager.set_enabled(["a"], False)
    assert cloud.place() == ["a"]
    newer.rewrite(HOSTS, lambda body: body["inventory"][0][1].pop("novelty"))
    cloud.manager.set_enabled(["a"], False)
    assert cloud.refusal().causes == {"disabled": 1}


def test_an_unknown_policy_troubles_only_its_own_group(connect, newer):
    group = {"id": "g", "policy": "anti-affinity"}
    Cloud([host("a", instances=[guest("x", group=group)])], backend=connect())
    newer.rewrite(INSTANCES, lambda body: body["confirmed"]["groups"][0].update(policy="orbit"))
    cloud = Cloud(backend=connect())
    assert cloud.place() == ["a"]
    assert cloud.used() == {"a": 8192}
    with pytest.raises(InvalidRequest, match="group g is orbit by host, not anti-affinity"):
        cloud.place(group=group)


@pytest.mark.parametrize("change", [{"format": 9}, {"confirmed": {"node": 5}}])
def test_nothing_is_placed_beside_a_claim_whose_room_is_unknown(connect, newer, change):
    cloud = Cloud([host("a", instances=[guest("x")])], backend=connect())
    newer.rewrite(INSTANCES, lambda body: body.update(change))
    with pytest.raises(InvalidConfiguration, match=r"instance x, which cannot be read.*upgrade"):
        cloud.place()


def test_a_decision_with_unknown_fields_is_still_explained(connect, newer):
    cloud = Cloud([host("a", 1)], backend=connect())
    cloud.refusal()
    before = cloud.explain()

    def extend(body):
        body["novelty"] = body["request"]["parts"][0]["novelty"] = 1
        body["diagnosis"]["nearest_miss"]["lacks"]["MEMORY_MB"]["novelty"] = 1

    newer.rewrite(tables.history, extend)
    assert cloud.explain() == before


def test_reading_needs_no_lock(connect):
    cloud, other = Cloud([host("a")], backend=connect()), connect()
    with other.store.locked(0, 10):
        assert cloud.manager.status()["hosts"]["total"] == 1
