"""A resize stays in place when the caller asks for that and it fits."""

import pytest

from scheduler_service.exceptions import InvalidRequest
from tests.support.cloud import Cloud, guest, host, ram

STAY = {"scheduler_hints": {"prefer_current_host": True}}


@pytest.fixture
def cloud(driver):
    home = host("home", 16, instances=[guest("x"), guest("y")])
    return Cloud([home, host("big", 128), host("other")], driver=driver)


@pytest.mark.parametrize("gib", [2, 12])
def test_a_resize_that_fits_stays_and_has_alternates(cloud, gib):
    [[choice, *alternates]] = cloud.ask(["x"], resources=ram(gib), **STAY)
    assert (choice, sorted(alternates)) == ("home", ["big", "other"])
    report = cloud.explain()
    assert (report["ignored_hints"], report["causes"]) == ([], {"prefer_current_host": 2})


def test_a_resize_that_cannot_stay_moves(cloud):
    assert cloud.place(["x"], resources=ram(13), **STAY) != ["home"]
    assert cloud.place(["x"], ignore_hosts=["home"], **STAY) != ["home"]
    assert cloud.refusal(["x"], resources=ram(200), **STAY).causes == {"MEMORY_MB": 3}
    assert "force_hosts" in cloud.refusal(["x"], resources=ram(13), force_hosts=["home"]).causes


@pytest.mark.parametrize("objective", ["weights", "fewest_hosts"])
def test_in_a_batch_those_that_fit_stay(cloud, objective):
    new, x, y = cloud.place(["new", "x", "y"], resources=ram(10), objective=objective, **STAY)
    assert x == "home"
    assert "home" not in (new, y)


def test_an_earlier_instance_does_not_take_the_room_of_one_that_stays(weighing_driver):
    hosts = [host("home", 16, instances=[guest("x")]), host("small", 10)]
    cloud = Cloud(hosts, driver=weighing_driver)
    assert cloud.place(["new", "x"], resources=ram(10), **STAY) == ["small", "home"]


@pytest.mark.parametrize("objective", ["weights", "fewest_hosts"])
def test_the_hint_gives_way_if_the_batch_needs_the_room(cloud, objective):
    parts = [{"resources": ram(8), "force_hosts": ["home"]}, {"resources": ram(8), **STAY}]
    new, x = cloud.place(["new", "x"], parts=parts, objective=objective)
    assert new == "home" != x


def test_the_hint_is_true_or_false():
    cloud = Cloud([host("home", 16, instances=[guest("x")]), host("big")])
    assert cloud.place(["x"], scheduler_hints={"prefer_current_host": "no"}) == ["big"]
    with pytest.raises(InvalidRequest, match="prefer_current_host: expected true or false"):
        cloud.place(["x"], scheduler_hints={"prefer_current_host": "home"})
