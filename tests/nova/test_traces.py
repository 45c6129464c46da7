"""The trace of a Nova cloud."""

import json

import pytest

from tests.support.openstack import new_uuid, utc

pytestmark = pytest.mark.xdist_group("lab")


def test_a_clouds_trace_has_its_deletions_and_replays_without_filling_up(cloud, manage, tmp_path):
    cloud.add_host("a", gib=8)
    old, archived = cloud.add_instance("a", gib=8), new_uuid()
    (fleet := tmp_path / "fleet.json").write_text(manage(*cloud.flags(), "fleet", "export").out)
    scheduler, first, second = cloud.scheduler(), new_uuid(), new_uuid()

    def delete(uuid, seconds_ago):
        cloud.delete(uuid)
        dated = "UPDATE instances SET deleted_at = :time WHERE uuid = :uuid"
        cloud.sql("cell1", dated, time=utc(seconds_ago), uuid=uuid)

    for uuid, seconds_ago in ((archived, 60), (new_uuid(), 7200)):
        cloud.insert(
            "cell1", "shadow_instances", id=seconds_ago, uuid=uuid, deleted_at=utc(seconds_ago)
        )
    delete(old, 50)
    scheduler.boot([first], gib=8)
    cloud.run(first, "a")
    delete(first, 40)  # As whole seconds may, this date comes before the placement's.
    scheduler.boot([second], gib=8)
    cloud.run(second, "a")
    delete(second, -60)

    text = manage(*cloud.flags(), "trace", "export", "--since", "1h").out
    lines = list(map(json.loads, text.splitlines()))
    released = [line.get("release") for line in lines]
    assert released == [[archived], [old], [first], None, [first], None, [second]]
    (trace := tmp_path / "trace.jsonl").write_text(text)
    replayed = manage(*cloud.flags(), "replay", trace, "--fleet", fleet, "--format", "json")
    summary = json.loads(replayed.out)["summary"]
    assert (summary["placed"], summary["refused"], summary["hosts_in_use"]) == (2, 0, 0)
