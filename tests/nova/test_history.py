"""The history of a Nova cloud, against a real Placement and Nova's real schema."""

import pytest

from scheduler_service.nova.wire.replies import NoValidHost

pytestmark = pytest.mark.xdist_group("lab")


def test_a_server_is_found_by_its_name_with_each_operation(cloud, as_json):
    cloud.add_hosts("a", "b", gib=64)
    scheduler = cloud.scheduler()
    uuid = cloud.add_instance("a")
    scheduler.boot()
    cloud.set_server(uuid, display_name="Web 1")
    cloud.start_move(uuid, "a")
    cloud.sql("cell1", "UPDATE migrations SET migration_type = 'resize'")
    with pytest.raises(NoValidHost):
        scheduler.boot([uuid], gib=99)
    cloud.sql("cell1", "UPDATE migrations SET migration_type = 'live-migration'")
    assert scheduler.boot([uuid], ignore_hosts=["a"]) == ["b"]

    def listed(*flags):
        found = as_json(*cloud.flags(), "decision", "list", *flags)["decisions"]
        return [(each["operation"], each["from_hosts"], each["names"]) for each in found]

    own = [("move", ["a"], ["Web 1"]), ("resize", ["a"], ["Web 1"])]
    assert listed() == [*own, ("create", [], [])]
    assert listed("--name", "web 1") == own
    assert as_json(*cloud.flags(), "explain", "--instance", "web 1")["instance_uuid"] == uuid
