"""An instance's name and measured load, in fleet files and host reports."""

import pytest

from scheduler_service.exceptions import InvalidRequest
from tests.support.cloud import Cloud, guest, host


def described(cloud):
    residents = (each for entry in cloud.export()["hosts"] for each in entry["instances"])
    return [(each.get("name"), each.get("load")) for each in residents]


def test_they_are_stored_and_outlast_a_move_and_an_import_without_them(connect):
    Cloud([host("a", instances=[guest("x", name="db 1", load=0)]), host("b")], backend=connect())
    cloud = Cloud(backend=connect())
    cloud.load({"hosts": [host("a", instances=[guest("x")])]})
    cloud.place(["x"], ignore_hosts=["a"])
    cloud.manager.confirm(["x"])
    assert described(cloud) == [("db 1", 0)]


@pytest.mark.parametrize(("reported", "stored"), [(2.05, 2), (3, 3), (0, 0), (None, 2)])
def test_a_report_changes_a_load_by_more_than_noise(reported, stored):
    cloud = Cloud([host("a", instances=[guest("x", load=2)])])
    cloud.call("report_host", host=host("a", instances=[guest("x", name=101, load=reported)]))
    assert described(cloud) == [("101", stored)]


@pytest.mark.parametrize("load", [-1, "busy", float("nan"), float("inf")])
def test_a_load_must_be_a_number_of_cpus(load):
    with pytest.raises(InvalidRequest, match=r"instances\[0\]\.load"):
        Cloud([host("a", instances=[guest("x", load=load)])])
