"""Values that look like secrets are never stored, yet still confine an instance when it moves."""

import json

import pytest

from tests.support.cloud import Cloud, host

FILTERS = [
    "AggregateInstanceExtraSpecsFilter",
    "AggregateImagePropertiesIsolation",
    "ComputeCapabilitiesFilter",
]
HOSTS = [host("licensed-1", 32), host("licensed-2", 16), host("unlicensed", 64)]
AGGREGATES = [
    {
        "name": "db",
        "hosts": ["licensed-1", "licensed-2"],
        "metadata": {"license_key": "db2,oracle"},
    },
    {"name": "rest", "hosts": ["unlicensed"], "metadata": {"license_key": "none"}},
]


def targets(cloud):
    plan = cloud.manager.plan("evacuate", {"hosts": ["licensed-1"]})
    return [move["to"] for move in plan["moves"]]


@pytest.mark.parametrize(
    "needs",
    [
        {"extra_specs": {"license_key": "oracle"}},
        {"extra_specs": {"license_key": "<or> oracle <or> mssql"}},
        {"image_properties": {"license_key": "oracle"}},
    ],
)
def test_a_requirement_named_like_a_secret_binds_every_later_move(needs):
    cloud = Cloud(HOSTS, AGGREGATES, enabled_filters=FILTERS)
    assert cloud.place(["x"], **needs) == ["licensed-1"]
    cloud.manager.confirm(["x"])
    assert targets(cloud) == ["licensed-2"]
    assert targets(Cloud(**cloud.export(), enabled_filters=FILTERS)) == ["licensed-2"]
    assert cloud.place(["x"], ignore_hosts=["licensed-1"]) == ["licensed-2"]


def test_a_requirement_on_a_hosts_stats_binds_a_later_move():
    hosts = [each | {"stats": {"token_ring": each["host"][:2]}} for each in HOSTS]
    cloud = Cloud(hosts, enabled_filters=FILTERS[2:])
    cloud.place(["x"], extra_specs={"token_ring": "li"})
    cloud.manager.confirm(["x"])
    assert targets(cloud) == ["licensed-2"]


def test_a_real_secret_is_in_no_claim_or_decision():
    cloud = Cloud(HOSTS)
    cloud.place(extra_specs={"admin_password": "hunter2"})
    kept = json.dumps([cloud.export(), cloud.explain()])
    assert "admin_password" in kept
    assert "hunter2" not in kept
