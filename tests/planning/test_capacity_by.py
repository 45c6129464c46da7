"""Capacity by zone, rack and aggregate, and for a zone or a project."""

import pytest

from scheduler_service.exceptions import InvalidRequest
from tests.support.cloud import VM, Cloud, host

HOSTS = [
    host("a", 8, availability_zone="east", racks=["r1"]),
    host("b", 16, availability_zone="east", racks=["r1", "r2"]),
    host("c", 32, availability_zone="west"),
    host("d", 64, availability_zone="north", racks=["r3"], enabled=False),
]
AGGREGATES = [{"name": "gold", "hosts": ["a", "c"], "metadata": {"filter_tenant_id": "rich"}}]


@pytest.mark.parametrize(
    ("by", "plain", "apart"),
    [
        ("zone", {"east": 6, "north": 0, "west": 8}, {"east": 2, "north": 0, "west": 1}),
        ("rack", {"r1": 6, "r2": 4, "r3": 0}, {"r1": 2, "r2": 1, "r3": 0}),
        ("aggregate", {"gold": 10}, {"gold": 2}),
    ],
)
def test_each_count_is_what_fits_there_alone(driver, by, plain, apart):
    cloud = Cloud(HOSTS, AGGREGATES, driver=driver)
    answer = cloud.call("capacity", request={"resources": VM}, by=by)
    assert (answer["fits"], answer["by"]) == (14, plain)
    request = {"resources": VM, "group": {"id": "g", "policy": "anti-affinity"}}
    assert cloud.call("capacity", request=request, by=by)["by"] == apart


def test_a_group_that_stays_together_is_counted_in_each_zone():
    request = {"resources": VM, "group": {"id": "g", "policy": "affinity", "scope": "zone"}}
    answer = Cloud(HOSTS, driver="solver").call("capacity", request=request, by="zone")
    assert (answer["fits"], answer["by"]) == (8, {"east": 6, "north": 0, "west": 8})


def test_an_unknown_division_is_refused():
    with pytest.raises(InvalidRequest, match="by"):
        Cloud(HOSTS).call("capacity", request={"resources": VM}, by="row")


def test_flags_give_the_zone_and_the_project(manage, as_json, file_of, tmp_path):
    conf = tmp_path / "isolated.conf"
    conf.write_text("[filter_scheduler]\nenabled_filters = AggregateMultiTenancyIsolation\n")
    fleet = file_of({"hosts": HOSTS, "aggregates": AGGREGATES})
    flags = ("--config-file", conf, "--fleet", fleet, "--ram", "4G")
    assert as_json("capacity", *flags, "--project", "poor")["fits"] == 4
    assert as_json("capacity", *flags, "--project", "rich", "--zone", "east")["fits"] == 6
    assert "c" in manage("select", *flags, "--project", "rich", "--zone", "west").out.split()
    assert "\nZONE   FITS\neast      4\n" in manage("capacity", *flags, "--by", "zone").out


def test_a_flavor_needs_a_nova_cloud_and_no_other_sizes(manage, file_of):
    flags = ("capacity", "--fleet", file_of({"hosts": HOSTS}), "--flavor", "m1.small")
    for more, cause in (((), "only a Nova cloud has flavors"), (("--ram", "4G"), "leave out")):
        result = manage(*flags, *more)
        assert (result.status, cause in result.err) == (2, True)
