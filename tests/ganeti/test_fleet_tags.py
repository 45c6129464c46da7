"""Ganeti's tags go on binding when its cluster is read as a fleet."""

import pytest

from scheduler_service.ganeti.formats import fleet
from tests.support.cloud import Cloud


def cloud_of(node_tags, instances, *cluster_tags, **options):
    """Nodes n1, n2 and so on have these tags. Each instance is a name, a node and its tags."""
    nodes = (f"n{n}|65536|0|49152|9000|9000|16|N|u|8|{t}" for n, t in enumerate(node_tags, 1))
    rows = (f"{name}|4096|10|1|running|Y|{node}||rbd|{tags}" for name, node, tags in instances)
    sections = (["g|u|preferred"], nodes, rows, (f"htools:{tag}" for tag in cluster_tags))
    return Cloud(**fleet.document("\n\n".join(map("\n".join, sections))), **options)


def targets(plan):
    return sorted(move["to"] for move in plan["moves"])


def test_plans_move_instances_only_where_the_migration_tags_allow():
    crowd = [(f"vm{n}", "n1", "") for n in range(4)]
    cloud = cloud_of(["cpu:new", "", "cpu:new"], crowd, "migration:cpu")
    assert targets(cloud.manager.plan("rebalance", {"by": "ganeti"})) == ["n3"] * 2
    assert targets(cloud.manager.plan("evacuate", {"hosts": ["n1"]})) == ["n3"] * 4


def test_the_tags_of_the_host_that_an_instance_is_now_on_bind_its_next_move(driver):
    rules = ("migration:hv", "allowmigration:hv:1::hv:2")
    cloud = cloud_of(["hv:1", "hv:2", ""], [("vm", "n1", "")], *rules, driver=driver)
    assert cloud.place(["vm"], ignore_hosts=["n1"]) == ["n2"]
    cloud.manager.confirm(["vm"])
    refusal = cloud.refusal(["vm"], ignore_hosts=["n2"])
    assert refusal.causes == {"ignore_hosts": 1, "migration_tags": 2}
    assert cloud.place(force_hosts=["n3"]) == ["n3"]


@pytest.mark.parametrize("shared", ["client:a", "role:db"])
def test_each_of_an_instances_exclusion_tags_binds(shared):
    instances = [("both", "n1", "client:a,role:db"), ("rival", "n1", shared)]
    cloud = cloud_of(["", ""], instances, "iextags:client", "iextags:role")
    plan = cloud.manager.plan("rebalance", {"by": "ganeti"})
    assert targets(plan) == ["n2"]
    cloud = cloud_of(
        ["", ""], [instances[0], ("rival", "n2", shared)], "iextags:client", "iextags:role"
    )
    assert cloud.manager.plan("evacuate", {"hosts": ["n1"]})["unplaced"]
