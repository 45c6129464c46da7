"""The shadow run, on a real broker, Placement and Nova's tables. Each test acts Nova's part.

Most claim before they send the call, which is the worst order for the shadow.
"""

import json
from contextlib import closing

import pytest

from scheduler_service.conf import loading
from scheduler_service.daemon.shadow import ShadowService
from scheduler_service.manager import Manager
from scheduler_service.nova.api_database import CELL0
from scheduler_service.nova.shadow import outcomes
from tests.support import faults, nova, servers
from tests.support.cloud import GIB
from tests.support.conductor import Conductor
from tests.support.openstack import new_uuid, utc

pytestmark = pytest.mark.xdist_group("lab")

SHADOW = [servers.BIN / "scheduler-service", "--shadow"]


class Shadowed(Conductor):
    """Also runs the shadow, in this process."""

    def __init__(self, cloud, as_json, **groups):
        super().__init__(cloud, as_json, **groups)
        settings = loading.settings_from(self.conf)
        self._backend = cloud.enter_context(
            closing(ShadowService.open_backend(self.conf, settings))
        )
        self.service = ShadowService(self.conf, Manager(settings, self._backend))
        self.service.start()
        cloud.callback(self.service.stop)
        self._counted = set()

    def decided(self):
        return servers.wait_until(lambda: self._backend.decisions.of_request(f"req-{self._sent}"))

    def verdict(self):
        """Wait for the last call's comparison, and return its verdict and its cause."""

        def counts():
            found = set(self._backend.comparisons.counts(0))
            return sum(number for *_, number in found) == self._sent and found

        before, self._counted = self._counted, servers.wait_until(counts)
        return sorted(each[:2] for each in self._counted - before)[-1]

    def why(self):
        return self._backend.comparisons.differences(0, 1)[0].why

    def boot(self, *hosts, gib=4, count=1, **fields):
        """Return the verdict on a boot that Nova puts on these hosts. It is then deleted."""
        uuids = [new_uuid() for _ in hosts or range(count)]
        for uuid, host in zip(uuids, hosts, strict=False):
            self.cloud.allocate(uuid, host, gib)
        self.send(uuids, gib, **fields)
        verdict = self.verdict()
        for uuid, host in zip(uuids, hosts, strict=False):
            self.cloud.delete(uuid)
            if not self.cloud.reads_tables:
                # The API hides a deletion, and no compute service is here to report it.
                self.cloud.put(host, "aggregates", [new_uuid()])
        return verdict


@pytest.fixture
def shadowed(cloud, as_json, monkeypatch):
    monkeypatch.setattr(outcomes, "QUIET_SECONDS", 0.3)
    return lambda **groups: Shadowed(cloud, as_json, **groups)


def test_each_verdict_is_reached_on_the_cloud_as_it_was_before_the_claim(either, shadowed):
    either.add_hosts("a", "b", gib=16)
    either.add_hosts("c", "off", gib=8)
    either.set_service("off", disabled=True)
    shadow = shadowed()
    assert shadow.boot("a", gib=16) == ("same", None)
    assert shadow.boot("b", "a") == ("same", None)
    assert shadow.boot("b") == ("equivalent", None)
    assert shadow.boot(gib=99) == ("same", None)
    assert shadow.boot() == ("nova_refuses", "no_claim")
    assert shadow.boot("c") == ("different", "RAMWeigher")
    assert shadow.why().startswith(
        "Nova chose c, which we rank 3 of 3. RAMWeigher scores it 0.5, against 1 for our best, a."
    )
    assert shadow.boot("c", "off") == ("different", "disabled")
    assert shadow.boot("off", force_hosts=["off"]) == ("we_refuse", "disabled")
    assert shadow.why().endswith("The request forces that host, so Nova skipped its filters.")
    widgets = nova.flavor(extra_specs={"resources:CUSTOM_WIDGET": "1"})
    assert shadow.boot("a", flavor=widgets) == ("we_refuse", "CUSTOM_WIDGET")
    assert shadow.why().endswith("Nova claimed no CUSTOM_WIDGET there, but only MEMORY_MB, VCPU.")
    assert shadow.boot("a", flavor="nonsense") == ("we_refuse", "InvalidRequest")
    shadow.send(None)
    assert shadow.verdict() == ("unknown", "no_trace")


def test_a_difference_is_put_down_to_the_weigher_or_the_figures_that_made_it(cloud, shadowed):
    for name, gib in (("a", 32), ("b", 16), ("c", 8)):
        cloud.add_host(name, gib)
    shadow = shadowed(filter_scheduler={"ram_weight_multiplier": -1, "host_subset_size": 2})
    assert shadow.boot("b")[0] in ("same", "equivalent")
    assert shadow.boot("a") == ("different", "RAMWeigher")
    assert shadow.why().endswith("With that weigher reversed, we would agree.")
    cloud.allocate(new_uuid(), "a", gib=1)
    assert shadow.boot("a") == ("different", "host_report")
    assert "0 MB of memory in use. We weigh what is claimed in Placement, which was 1024" in (
        shadow.why()
    )


def test_a_slow_answer_is_awaited_until_the_conductor_has_it(cloud, shadowed):
    cloud.add_host("a")
    cell0 = {"uuid": CELL0, "transport_url": "none:///", "database_connection": "none:///"}
    cell0, shadow = cloud.insert("api", "cell_mappings", **cell0), shadowed()
    slow, refused, repeated = new_uuid(), new_uuid(), new_uuid()
    for uuid in (slow, refused, repeated):
        cloud.insert("api", "instance_mappings", instance_uuid=uuid, project_id="p")
    shadow.send([slow])
    shadow.decided()
    shadow.send([new_uuid()], gib=99)  # When this is judged, the first has waited longer.
    servers.wait_until(lambda: shadow.manage("shadow", "report")["calls"])
    cloud.allocate(slow, "a")
    assert shadow.verdict() == ("same", None)

    shadow.send([refused])
    bury = "UPDATE instance_mappings SET cell_id = :cell WHERE instance_uuid = :uuid"
    cloud.sql("api", bury, cell=cell0, uuid=refused)
    assert shadow.verdict() == ("nova_refuses", "no_claim")

    shadow.send([repeated])
    shadow.send([repeated])
    shadow.decided()
    shadow.service.stop()
    causes = {each["cause"] for each in shadow.manage("shadow", "report")["differences"]}
    assert causes == {"no_claim", "superseded", "unfinished"}


def test_a_move_is_told_from_the_claim_that_the_instance_already_had(cloud, shadowed):
    cloud.add_hosts("a", "b", "c", gib=8)
    shadow, vm = shadowed(), cloud.add_instance("a")

    def begin(kind, hands_over=True):
        migration = cloud.start_move(vm, "a", hands_over)
        dated = "UPDATE migrations SET created_at = :now, migration_type = :kind WHERE uuid = :uuid"
        cloud.sql("cell1", dated, now=utc(), kind=kind, uuid=migration)
        return migration

    def revert(migration):
        for consumer in (migration, vm):
            if consumer in cloud.claims():
                cloud.call("DELETE", f"/allocations/{consumer}")
        cloud.allocate(vm, "a")
        cloud.sql("cell1", "UPDATE migrations SET status = 'error'")

    for target, ignored in (("b", ["a"]), ("a", ["b", "c"])):
        migration = begin("resize")
        cloud.allocate(vm, target)
        shadow.send([vm], ignore_hosts=ignored)
        assert shadow.verdict() == ("same", None)
        revert(migration)
    revert(begin("resize"))
    shadow.send([vm])
    assert shadow.verdict() == ("nova_refuses", "no_claim")

    begin("evacuation", hands_over=False)
    claim = cloud.call("GET", f"/allocations/{vm}")
    claim["allocations"][cloud.providers["c"]] = {"resources": {"VCPU": 1, "MEMORY_MB": 8 * GIB}}
    cloud.call("PUT", f"/allocations/{vm}", claim)
    shadow.send([vm], gib=8, ignore_hosts=["a"])
    assert shadow.verdict() == ("equivalent", None)


def test_a_rebuild_is_judged_by_the_image_that_the_instance_ends_with(cloud, shadowed):
    cloud.add_host("a")
    shadow, vm = shadowed(), cloud.add_instance("a")
    rebuild = {"scheduler_hints": {"_nova_check_type": ["rebuild"]}, "force_hosts": ["a"]}
    for image, state, verdict in (
        ("image-1", "active", "same"),
        ("old", "error", "nova_refuses"),
        ("old", "active", "unknown"),
    ):
        update = "UPDATE instances SET image_ref = :image, vm_state = :state"
        cloud.sql("cell1", update, image=image, state=state)
        shadow.send([vm], image=nova.image(), **rebuild)
        assert shadow.verdict()[0] == verdict


def test_the_daemon_needs_only_select_and_changes_nothing_in_the_cloud(cloud, as_json):
    cloud.add_host("a", gib=16)
    cloud.add_host("b", mapped=False)
    cloud.add_host("c")
    cloud.allocate(vm := new_uuid(), "c")
    group, port = cloud.add_group("anti-affinity", [vm]), faults.free_port()
    options = {"workers": 2, "metrics_bind": f"127.0.0.1:{port}"}
    options["discover_hosts_in_cells_interval"] = 1
    accounts = cloud.enter_context(cloud.lab.reader())
    conductor, before = Conductor(cloud, as_json, scheduler=options, **accounts), cloud.checksums()
    with servers.Daemon(conductor.files, SHADOW) as daemon:
        daemon.wait_ready()
        conductor.send([vm], instance_group=group)
        series = 'scheduler_shadow_differences_total{cause="RAMWeigher",verdict="different"} 1.0'
        servers.wait_until(lambda: series in servers.fetch(port, "/metrics"))
        assert 'shadow_calls_total{verdict="same"} 0.0' in servers.fetch(port, "/metrics")
        servers.wait_until(lambda: not servers.fetch(port, "/healthz").startswith("503"))
    assert cloud.checksums() == before
    report = conductor.manage("shadow", "report")
    assert (report["calls"], report["different"]) == (1, 1)
    [difference] = report["differences"]
    assert (difference["ours"], difference["theirs"]) == (["a"], ["c"])
    explanation = conductor.manage("explain", difference["request_id"])
    assert explanation["message"] == "Would place 1 instance on a."
    assert "ERROR" not in daemon.log
    assert "secret-token" not in daemon.log + json.dumps([report, explanation])


def test_a_shadow_needs_a_nova_cloud(tmp_path):
    with servers.Daemon(servers.write_config(tmp_path / "alone.conf"), SHADOW) as daemon:
        assert daemon.process.wait(60) == 2
    assert "--shadow needs [scheduler] backend = nova" in daemon.log
