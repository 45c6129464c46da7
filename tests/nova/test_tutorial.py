"""The tutorial for a Nova cloud, on a real broker, Placement and Nova's tables."""

import pytest

from tests.support import examples, nova, servers
from tests.support.conductor import Conductor
from tests.support.manual import Terminal
from tests.support.openstack import new_uuid

pytestmark = pytest.mark.xdist_group("lab")


def test_the_tutorial_prints_what_it_shows_and_writes_nothing_to_the_cloud(
    cloud, as_json, tmp_path
):
    cloud.add_hosts("compute-1", "compute-2", "compute-3", gib=32)
    cloud.add_flavor("m1.medium", memory_mb=4096)
    for host in ("compute-1", "compute-1", "compute-2"):
        cloud.add_instance(host, flavor=nova.flavor(memory_mb=4096))
    page = (examples.ROOT / "docs/tutorials/nova.rst").read_text()
    *before_the_boot, report, stop = examples.steps(page.replace("/etc/nova", str(cloud.lab.state)))
    history = f"sqlite:///{tmp_path}/trial.sqlite"
    conductor = Conductor(
        cloud, as_json, scheduler={"topic": "scheduler", "state_connection": history}
    )

    with Terminal(tmp_path) as terminal:
        checksums = cloud.checksums()
        for step in before_the_boot:
            terminal.run(*step)
        assert cloud.checksums() == checksums

        cloud.allocate(server := new_uuid(), "compute-3")  # This is Nova's part in a boot.
        checksums = cloud.checksums()
        conductor.send([server])
        servers.wait_until(lambda: conductor.manage("shadow", "report")["calls"])
        terminal.run(*report)
        terminal.run(*stop)
        assert cloud.checksums() == checksums
