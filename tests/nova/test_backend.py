"""The Nova backend, against a real Placement and Nova's real schema."""

import json
import signal
import sqlite3
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from unittest.mock import ANY

import oslo_messaging
import pytest
from oslo_config import cfg

from scheduler_service.conf import plugins
from scheduler_service.exceptions import InvalidConfiguration, InvalidRequest, Unavailable
from scheduler_service.nova.claims import ClaimBatch, Wanted
from scheduler_service.nova.providers import Consumer
from scheduler_service.nova.wire.replies import NoValidHost
from scheduler_service.rules.adapter import Plugins
from tests.support import faults, lab, nova, servers
from tests.support.openstack import CELLS, new_uuid, utc

pytestmark = pytest.mark.xdist_group("lab")  # It takes a minute to start, so only one is.


@pytest.fixture
def proxy_to(cloud):
    return lambda url: cloud.enter_context(closing(faults.Proxy(url)))


def causes(scheduler, *args, **options):
    with pytest.raises(NoValidHost):
        scheduler.boot(*args, **options)
    return scheduler.explain()["causes"]


def via(proxy):
    return {"placement": {"endpoint": proxy.url, "endpoint_override": proxy.url}}


def test_a_batch_is_claimed_whole_or_not_at_all(either, driver):
    either.add_hosts("a", "b")
    scheduler, uuids = either.scheduler(driver), [new_uuid() for _ in range(4)]
    assert causes(scheduler, 5) == {"MEMORY_MB": 2}
    assert either.claims() == {}
    hosts = scheduler.boot(uuids, user_id="alice")
    assert Counter(hosts) == {"a": 2, "b": 2}
    assert either.claims() == {uuid: [host] for uuid, host in zip(uuids, hosts, strict=True)}
    held = either.call("GET", f"/allocations/{uuids[0]}")
    assert (held["project_id"], held["user_id"]) == ("p", "alice")


def test_the_conductor_can_claim_an_alternate_as_it_is_given(either):
    either.add_hosts("a", "b")
    scheduler = either.scheduler()
    scheduler.boot()
    [[_, alternate]], uuid = scheduler.reply, new_uuid()
    owners = {"project_id": "p", "user_id": "u", "consumer_generation": None}
    either.call("PUT", f"/allocations/{uuid}", json.loads(alternate["allocation_request"]) | owners)
    assert either.claims()[uuid] == ["b"]
    assert alternate["cell_uuid"] == CELLS["cell1"]


def test_every_worker_strands_least_by_the_sizes_that_placement_holds(either):
    for name, gib in {"full": 16, "a": 8, "b": 11, "c": 16}.items():
        either.add_host(name, gib, disk=0)
    options = {"weight_classes": ["FragmentationWeigher"]}
    started_before = either.scheduler(options=options)
    for _ in range(2):
        either.add_instance("full", 8)
    for scheduler in (started_before, either.scheduler("solver", options)):
        uuid = new_uuid()
        assert scheduler.boot([uuid], gib=3) == ["b"]
        either.delete(uuid)


def test_room_that_is_freed_unannounced_serves_the_very_next_boot(either):
    either.add_hosts("a", "b", gib=4)
    _, second = either.add_instance("a"), either.add_instance("b")
    scheduler = either.scheduler()
    assert causes(scheduler) == {"MEMORY_MB": 2}
    either.delete(second)
    assert scheduler.boot() == ["b"]


def test_a_full_refresh_notices_a_cached_claim_that_came_and_went_since_the_previous_one(cloud):
    cloud.add_host("a")
    source, provider = cloud.scheduler().manager.backend.cloud.source, cloud.providers["a"]
    cloud.allocate(uuid := new_uuid(), "a")
    assert uuid in source.providers([provider])[provider].allocations
    cloud.delete(uuid)
    assert [source.full_refresh({}), source.full_refresh({})] == [{provider}, set()]


def test_what_an_operator_changes_binds_the_very_next_boot(either):
    either.add_hosts("a", "b", "c")
    scheduler, fast = either.scheduler(), {"trait:CUSTOM_FAST": "required"}
    either.set_traits("c", ["CUSTOM_FAST"])
    assert scheduler.boot(gib=1, specs=fast) == ["c"]
    either.set_traits("c", [])
    assert causes(scheduler, gib=1, specs=fast) == {"traits": 3}
    either.add_aggregate("east", ["b"], availability_zone="east")
    assert scheduler.boot(gib=1, availability_zone="east") == ["b"]
    either.sql("api", "UPDATE aggregate_metadata SET value = 'west'")
    assert causes(scheduler, gib=1, availability_zone="east") == {"availability_zone": 3}
    either.set_service("a", disabled=True)
    either.set_service("b", forced_down=True)
    assert scheduler.boot(2, gib=1) == ["c", "c"]
    either.add_host("large", gib=64)
    assert scheduler.boot(gib=32) == ["large"]
    either.sql("cell1", "UPDATE compute_nodes SET deleted = id WHERE host = 'large'")
    scheduler.manager.backend.fleet.refresh(completely=True)
    assert [host["host"] for host in scheduler.manager.hosts()] == ["a", "b", "c"]


def test_a_trait_that_has_no_date_is_read(either):
    either.add_host("a")
    either.set_traits("a", ["CUSTOM_UNDATED", "HW_CPU_X86_AVX"])
    either.callback(either.sql, "placement", "UPDATE traits SET created_at = NOW()")
    either.sql("placement", "UPDATE traits SET created_at = NULL WHERE name = 'CUSTOM_UNDATED'")
    assert either.scheduler().boot(specs={"trait:CUSTOM_UNDATED": "required"}) == ["a"]


def test_hosts_that_could_not_build_are_not_chosen(cloud):
    cloud.add_hosts("silent", "no-provider", "no-service")
    cloud.add_host("unmapped", mapped=False)
    cloud.set_service("silent", last_seen_up=utc(61))
    cloud.set_service("no-service", deleted=1)
    cloud.call("DELETE", f"/resource_providers/{cloud.providers['no-provider']}")
    scheduler = cloud.scheduler()
    assert causes(scheduler) == {"disabled": 3, "down": 1}
    cloud.set_service("silent", last_seen_up=utc())
    assert scheduler.boot() == ["silent"]


def test_a_nodes_own_figures_are_weighed_and_odd_ones_do_no_harm(cloud):
    cloud.add_host("a", stats=json.dumps({"failed_builds": "2"}), metrics="not JSON", pci_stats="7")
    cloud.add_host("b", disk_available_least=-5, supported_instances="[1]")
    cloud.add_host("c", disk_available_least=90, stats=json.dumps({"io_workload": None}))
    assert cloud.scheduler().ranked([new_uuid()]) == ["c", "b", "a"]


def test_a_resize_claims_afresh_and_needs_all_its_room(either):
    either.add_hosts("a", "b")
    uuid, scheduler = either.add_instance("a"), either.scheduler()
    migration = either.start_move(uuid, "a")
    assert "MEMORY_MB" in causes(scheduler, [uuid], gib=6, ignore_hosts=["b"])
    assert scheduler.boot([uuid], gib=6) == ["b"]
    assert either.claims() == {migration: ["a"], uuid: ["b"]}
    assert scheduler.boot([uuid], ignore_hosts=["b"]) == ["a"]  # A second try replaces the first.
    assert either.claims() == {migration: ["a"], uuid: ["a"]}


def test_an_evacuation_keeps_its_source_and_a_repeat_adds_nothing(either):
    either.add_hosts("a", "b", "c")
    uuid, scheduler = either.add_instance("a"), either.scheduler()
    either.start_move(uuid, "a", hands_over=False)
    for _ in range(2):
        assert scheduler.boot([uuid], ignore_hosts=["a"]) == ["b"]
        assert either.claims() == {uuid: ["a", "b"]}
    assert scheduler.used() == {"a": 4096, "b": 4096, "c": 0}


def test_an_evacuation_needs_no_stored_decisions(cloud):
    cloud.add_hosts("a", "b")
    uuid, scheduler = cloud.add_instance("a"), cloud.scheduler()
    cloud.start_move(uuid, "a", hands_over=False)
    with closing(sqlite3.connect(cloud.directory / "state.sqlite")) as state:
        state.execute("DROP TABLE scheduler_history")
    assert scheduler.boot([uuid], ignore_hosts=["a"]) == ["b"]


def test_a_rebuild_claims_nothing_and_needs_no_room(cloud):
    cloud.add_host("a", gib=4)
    uuid, scheduler = cloud.add_instance("a"), cloud.scheduler()
    before, hints = cloud.checksums(), {"_nova_check_type": ["rebuild"]}
    assert scheduler.boot([uuid], force_hosts=["a"], scheduler_hints=hints) == ["a"]
    assert cloud.checksums() == before


def test_a_provider_that_has_gone_is_passed_over(either):
    either.add_hosts("a", "b")
    scheduler, uuid = either.scheduler(), new_uuid()
    owners = {"project_id": "p", "user_id": "u", "consumer_generation": None}
    with pytest.raises(AssertionError, match="does not exist"):  # It leaves an empty consumer.
        held = {new_uuid(): {"resources": {"VCPU": 1}}}
        either.call("PUT", f"/allocations/{uuid}", {"allocations": held, **owners})
    either.call("DELETE", f"/resource_providers/{either.providers['a']}")
    assert scheduler.boot([uuid]) == ["b"]
    assert either.claims() == {uuid: ["b"]}


def test_a_host_that_placement_keeps_refusing_is_given_up(cloud):
    cloud.add_hosts("a", "b")
    scheduler = cloud.scheduler()
    # No generation tells of this, so only the refused claim can.
    cloud.sql(
        "placement",
        "UPDATE inventories, resource_providers p SET reserved = total "
        "WHERE p.id = resource_provider_id AND p.name = 'a'",
    )
    assert scheduler.boot() == ["b"]


def test_a_host_where_rivals_keep_getting_in_first_is_not_given_up(cloud, proxy_to):
    cloud.add_host("a", gib=20)
    cloud.add_host("b", gib=16)
    proxy, rivals = proxy_to(cloud.placement_url), [new_uuid() for _ in range(3)]
    scheduler = cloud.scheduler(options={"ram_weight_multiplier": -100.0}, **via(proxy))

    def overtake(data):
        if data.startswith(b"POST /allocations") and rivals:
            cloud.allocate(rivals.pop(), "b")

    proxy.on_request = overtake
    assert Counter(scheduler.boot(22, gib=1)) == {"b": 4, "a": 18}


def test_rivals_fill_the_cloud_exactly(either):
    either.add_hosts("a", "b", "c")
    schedulers = [either.scheduler() for _ in range(3)]

    def boot(number):
        try:
            return schedulers[number % 3].boot()[0]
        except NoValidHost:
            return None

    with ThreadPoolExecutor(6) as pool:
        assert Counter(pool.map(boot, range(9))) == {"a": 2, "b": 2, "c": 2, None: 3}
    assert len(either.claims()) == 6


def test_the_last_room_goes_to_one_of_two_who_claim_it_together(either):
    """Placement alone would often grant both."""
    either.add_host("a", gib=4)
    schedulers = [either.scheduler(), either.scheduler()]
    with ThreadPoolExecutor(2) as pool:
        for _ in range(4):
            outcomes = [pool.submit(scheduler.boot) for scheduler in schedulers]
            assert {type(outcome.exception()) for outcome in outcomes} == {type(None), NoValidHost}
            [uuid] = either.claims()
            either.delete(uuid)


@pytest.mark.parametrize("has_row", [True, False], ids=["locked", "with no row to lock"])
@pytest.mark.parametrize(("policy", "hosts"), [("anti-affinity", 4), ("affinity", 1)])
def test_rivals_keep_a_groups_policy(either, policy, hosts, has_row):
    either.add_hosts("a", "b", "c", "d", gib=64)
    driver = "filter" if policy == "anti-affinity" else "chance"  # Each would err if it could.
    schedulers, members = [either.scheduler(driver) for _ in range(4)], [new_uuid() for _ in "abcd"]
    group = either.add_group(policy, members) if has_row else nova.group(policy, members)
    with ThreadPoolExecutor(4) as pool:
        chosen = pool.map(lambda s, m: s.boot([m], instance_group=group), schedulers, members)
        assert dict(zip(members, chosen, strict=True)) == either.claims()
    assert len({host for [host] in either.claims().values()}) == hosts
    assert [len(selections) for s in schedulers for selections in s.reply] == [1] * 4


def test_a_moving_member_counts_at_both_ends_and_a_deleted_one_at_none(either):
    either.add_hosts("a", "b", "c", gib=64)
    mover, other, new = either.add_instance("a"), either.add_instance("b"), new_uuid()
    scheduler, group = either.scheduler(), either.add_group("anti-affinity", [mover, other, new])
    either.start_move(mover, "a")
    assert scheduler.boot([mover], instance_group=group, ignore_hosts=["a"]) == ["c"]
    assert causes(scheduler, [new], instance_group=group) == {"anti-affinity": 3}
    either.sql("cell1", "UPDATE instances SET deleted = id WHERE uuid = :uuid", uuid=other)
    assert scheduler.boot([new], instance_group=group) == ["b"]


def test_a_member_that_is_evacuated_twice_counts_wherever_it_may_be(either):
    either.add_hosts("a", "b", "c", "d", gib=64)
    mover, new, scheduler = either.add_instance("a"), new_uuid(), either.scheduler()
    group = either.add_group("anti-affinity", [mover, new])
    for source, lost in (("a", ["a"]), ("b", ["a", "b"])):
        either.sql("cell1", "UPDATE instances SET host = :host, node = :host", host=source)
        either.sql("cell1", "UPDATE migrations SET status = 'done'")
        either.start_move(mover, source, hands_over=False)
        scheduler.boot([mover], instance_group=group, ignore_hosts=lost)
    assert either.claims() == {mover: ["a", "b", "c"]}
    assert causes(scheduler, [new], instance_group=group, ignore_hosts=["d"])["anti-affinity"] == 3


def test_a_full_refresh_keeps_an_instance_whose_claim_its_migration_holds(cloud):
    cloud.add_hosts("a", "b")
    mover, scheduler = cloud.add_instance("b"), cloud.scheduler()
    cloud.start_move(mover, "b")
    view = scheduler.manager.backend.cloud.view
    view.quick_refresh(others=[mover])
    view.full_refresh()
    assert view.take_news().instances[mover].claims[0].node.startswith("b")


def test_hints_find_an_instance_that_has_no_claim(cloud):
    cloud.add_hosts("a", "b")
    cloud.run(uuid := new_uuid(), "b")
    hints = {"same_host": [uuid, "not \N{SNOWMAN} a uuid"]}
    assert cloud.scheduler().boot(scheduler_hints=hints) == ["b"]


def gpus(cloud):
    cloud.add_host("plain", gib=256)
    cloud.add_host("one", gib=128)
    cloud.add_host("two", gib=64)
    cloud.add_provider("one-0", {"VGPU": 2}, parent="one")
    cloud.add_provider("two-0", {"VGPU": 1}, ["CUSTOM_BIG"], parent="two")
    cloud.add_provider("two-1", {"VGPU": 1}, parent="two")


def test_a_childs_resources_are_claimed_on_the_child(either, driver):
    gpus(either)
    scheduler, specs = either.scheduler(driver), {"resources:VGPU": "1"}
    assert "VGPU" in causes(scheduler, 5, specs=specs)
    assert Counter(scheduler.boot(4, specs=specs)) == {"one": 2, "two": 2}
    assert sorted(either.claims().values()) == [
        *(["one", "one-0"], ["one", "one-0"]),
        *(["two", "two-0"], ["two", "two-1"]),
    ]


def test_numbered_groups_mean_what_they_do_to_placement(either):
    gpus(either)
    scheduler, uuid = either.scheduler(), new_uuid()
    apart = {"resources1:VGPU": "1", "resources2:VGPU": "1", "group_policy": "isolate"}
    big = {"resources1:VGPU": "2", "trait1:CUSTOM_BIG": "required"}
    assert causes(scheduler, specs=big) == {"VGPU": 1, "providers": 2}
    assert causes(scheduler, specs={"resources1:CUSTOM_UNHEARD_OF": "1"}) == {
        "CUSTOM_UNHEARD_OF": 3
    }
    assert scheduler.boot([uuid], specs=apart | {"trait2:CUSTOM_BIG": "required"}) == ["two"]
    assert either.claims() == {uuid: ["two", "two-0", "two-1"]}
    mappings = json.loads(scheduler.reply[0][0]["allocation_request"])["mappings"]
    assert mappings["2"] == [either.providers["two-0"]]


def test_a_ports_bandwidth_is_mapped_to_its_provider(cloud):
    cloud.add_hosts("a", "b", "c")
    kind, port = "NET_BW_EGR_KILOBIT_PER_SEC", new_uuid()
    for host, network in (("a", "CUSTOM_OTHER"), ("b", "CUSTOM_NET"), ("c", "CUSTOM_NET")):
        cloud.add_provider(f"{host}-nic", {kind: 1000}, [network], parent=host)
    needs = {"resources": {kind: 600}, "required_traits": ["CUSTOM_NET"], "requester_id": port}
    scheduler = cloud.scheduler()
    assert scheduler.boot(requested_resources=[nova.obj("RequestGroup", "1.3", **needs)]) == ["b"]
    assert [json.loads(s["allocation_request"])["mappings"][port] for s in scheduler.reply[0]] == [
        [cloud.providers["b-nic"]],
        [cloud.providers["c-nic"]],
    ]


def test_a_shared_pool_is_counted_once(either, driver):
    either.add_hosts("a", "b", gib=64, disk=0)
    either.add_provider("pool", {"DISK_GB": 100}, ["MISC_SHARES_VIA_AGGREGATE"])
    aggregate = new_uuid()
    for name in ("a", "b", "pool"):
        either.put(name, "aggregates", [aggregate])
    scheduler, flavor = either.scheduler(driver), nova.flavor(root_gb=40)
    assert causes(scheduler, 3, flavor=flavor) == {"providers": 2}
    scheduler.boot(2, flavor=flavor)
    assert [names[1] for names in either.claims().values()] == ["pool", "pool"]


def test_a_disabled_cell_serves_only_its_own_moves(cloud):
    cloud.add_cell("cell0", "{scheme}://{username}:{password}@{hostname}/{path}?{query}")
    cloud.add_host("near", cell="cell0", gib=64)
    cloud.add_host("far")
    scheduler = cloud.scheduler()
    assert scheduler.ranked([new_uuid()]) == ["near"]  # An alternate is of the same cell.
    cloud.sql("api", "UPDATE cell_mappings SET disabled = 1 WHERE name = 'cell0'")
    assert scheduler.boot() == ["far"]
    within = nova.obj("Destination", "1.4", cell=nova.obj("CellMapping", uuid=CELLS["cell0"]))
    assert scheduler.boot(requested_destination=within) == ["near"]


@pytest.mark.parametrize("from_the_start", [True, False])
def test_a_cell_that_is_down_is_skipped_and_is_not_taken_for_full(cloud, proxy_to, from_the_start):
    proxy = proxy_to(cloud.urls["cell0"])
    cloud.add_cell("cell0", proxy.url)
    cloud.add_host("lost", cell="cell0", gib=64)
    cloud.add_host("left")
    member, new = cloud.add_instance("lost"), new_uuid()
    proxy.is_down = from_the_start
    scheduler = cloud.scheduler()
    proxy.is_down = True
    proxy.cut()
    assert scheduler.boot() == ["left"]
    for fields in ({"gib": 32}, {"instance_group": cloud.add_group("affinity", [member, new])}):
        with pytest.raises(NoValidHost, match="a cell is unavailable"):
            scheduler.boot([new], **fields)
        assert "cell cell0 does not answer" in scheduler.explain()["message"]
    with pytest.raises(Unavailable, match="cell cell0 does not answer"):
        scheduler.call("capacity", request={"resources": {"VCPU": 1}})
    proxy.is_down = False
    servers.wait_until(lambda: scheduler.manager.refresh()["hosts"]["up"] == 2)
    assert scheduler.boot(gib=32) == ["lost"]


def test_a_claim_whose_answer_is_lost_is_taken_back(cloud, proxy_to):
    cloud.add_host("a")
    proxy, answers = proxy_to(cloud.placement_url), iter([True])
    scheduler = cloud.scheduler(**via(proxy))
    proxy.on_answer = lambda data: b" 204 " in data and next(answers, False)
    with pytest.raises(NoValidHost, match="Placement is unavailable"):
        scheduler.boot(2)
    assert (cloud.claims(), next(answers, "used")) == ({}, "used")


def test_a_claim_that_lands_after_we_gave_up_on_it_is_taken_back(cloud, proxy_to):
    cloud.add_host("a")
    proxy, delays = proxy_to(cloud.placement_url), [2.2]
    scheduler = cloud.scheduler(placement=via(proxy)["placement"] | {"timeout": 1})
    proxy.on_request = lambda data: data.startswith(b"POST") and delays and time.sleep(delays.pop())
    with pytest.raises(NoValidHost, match="Placement is unavailable"):
        scheduler.boot()
    servers.wait_until(
        lambda: cloud.sql("placement", "SELECT 1 FROM resource_providers WHERE generation > 1")
    )
    assert cloud.claims() == {}


def test_a_batch_is_undone_though_one_of_its_claims_has_gone(cloud):
    cloud.add_host("a")
    held = {cloud.providers["a"]: (("VCPU", 1),)}
    wanted = {new_uuid(): Wanted(Consumer(), held, "p", "u") for _ in range(3)}
    batch = ClaimBatch(cloud.scheduler().manager.backend.cloud.placement, wanted)
    batch.claim()
    cloud.delete([*wanted][1])
    batch.undo()
    assert cloud.claims() == {}


def test_a_missing_column_is_named_at_the_start(cloud):
    cloud.sql("cell1", "ALTER TABLE services RENAME COLUMN forced_down TO other")
    cloud.callback(cloud.sql, "cell1", "ALTER TABLE services RENAME COLUMN other TO forced_down")
    with pytest.raises(InvalidConfiguration, match=r"cannot read services: .*forced_down"):
        cloud.scheduler()


def test_plain_requests_are_claimed_but_not_mirrored_or_grouped(cloud):
    cloud.add_host("a")
    scheduler, uuid = cloud.scheduler(), new_uuid()
    for uuids, request, complaint in (
        ([uuid], {"mirrored": True}, "cannot be mirrored"),
        ([uuid], {"group": {"id": "g", "policy": "spread"}}, "only Nova keeps groups"),
        (["../x"], {}, "named by a UUID"),
    ):
        with pytest.raises(InvalidRequest, match=complaint):
            scheduler.place(uuids, **request)
    assert scheduler.place([uuid]) == ["a"]
    assert cloud.claims() == {uuid: ["a"]}


def test_read_only_commands_answer_and_write_nothing(either, manage, as_json, file_of):
    either.add_hosts("a", "b", "c", gib=16)
    either.add_aggregate("r1", ["a", "b"], rack="r1")
    either.set_traits("a", ["CUSTOM_FAST"])
    either.set_traits("c", ["CUSTOM_FAST"])
    fast = either.add_instance(
        "a", flavor=nova.flavor(extra_specs={"trait:CUSTOM_FAST": "required"})
    )
    unreadable = either.add_instance("a", flavor=nova.flavor(vcpus="many"))
    shy, other = either.add_instance("a"), either.add_instance("c")
    either.add_group("anti-affinity", [shy, other])
    before, flags = either.checksums(), either.flags()
    request = file_of({"resources": {"MEMORY_MB": 4096}})

    tried = as_json(*flags, "select", "--dry-run", request)
    assert tried["placements"][0]["host"] == "b"
    assert as_json(*flags, "explain", tried["request_id"])["claimed"] is False
    assert as_json(*flags, "capacity", request)["fits"] == 8
    plan = as_json(*flags, "evacuate", "a")
    assert {move["instance_uuid"]: move["to"] for move in plan["moves"]} == {fast: "c", shy: "b"}
    [left] = plan["unplaced"]
    assert (left["instance_uuid"], left["causes"]) == (unreadable, {"immovable": 3})
    assert [move["to"] for move in as_json(*flags, "rebalance")["moves"]] == ["b"]
    [loss] = as_json(*flags, "fleet", "check", "--lose", "rack")["failing"]
    assert (loss["lost"], [each["instance_uuid"] for each in loss["unplaced"]]) == ("r1", [shy])
    exported = file_of(as_json(*flags, "fleet", "export"), "fleet.json")
    assert as_json("--fleet", exported, "evacuate", "a") == plan | {"made_at": ANY}

    for edit in (
        ["claim", "release", fast],
        ["claim", "confirm", fast],
        ["host", "disable", "a"],
        ["fleet", "import", exported],
        ["evacuate", "c", "--claim"],
    ):
        done = manage(*flags, *edit)
        assert (done.status, "Placement the claims" in done.err) == (2, True)
    assert manage(*flags, "db", "sync").status == 0
    assert either.checksums() == before


def test_config_check_lists_all_that_would_not_be_honoured(cloud, manage):
    rules = {
        "enabled_filters": "ComputeFilter,NUMATopologyFilter,BlazarFilter,AggregateRamFilter",
        "weight_classes": "acme.PowerWeigher",
        "power_weight_multiplier": 2,
        "pci_in_placement": True,
    }
    flags = cloud.flags(filter_scheduler=rules, database={"backend": "sqlalchemy"})
    done = manage(*flags, "config", "check", "--format", "json")
    report = json.loads(done.out)
    assert {entry["name"]: entry["stops_the_daemon"] for entry in report["not_honoured"]} == {
        "[filter_scheduler] power_weight_multiplier": False,
        "BlazarFilter": True,
        "AggregateRamFilter": True,
        "acme.PowerWeigher": True,
        "[database] backend": False,
    }
    assert done.status == 2
    assert manage(*cloud.flags(), "config", "check").status == 0


class Listener:
    def __init__(self):
        self.heard = []

    def info(self, context, publisher, event, payload, metadata):
        self.heard.append((publisher, event.rpartition(".")[2], context, payload))


def test_the_daemon_does_nova_schedulers_other_duties(cloud):
    cloud.add_host("mapped")
    cloud.add_host("new", gib=64, mapped=False)
    conf, listener = cfg.ConfigOpts(), Listener()
    events = oslo_messaging.get_notification_transport(conf, cloud.lab.broker)
    topics = [oslo_messaging.Target(topic=t) for t in ("notifications", "versioned_notifications")]
    server = oslo_messaging.get_notification_listener(events, topics, [listener])
    server.start()
    for ending in (events.cleanup, server.wait, server.stop):
        cloud.callback(ending)
    files = cloud.config_files(
        DEFAULT={"report_interval": 1, "debug": True, "default_log_levels": "amqp=INFO"},
        database={"connection": cloud.urls["cell1"]},
        scheduler={"discover_hosts_in_cells_interval": 1, "workers": 2},
        notifications={"notification_format": "both"},
        oslo_messaging_notifications={"driver": "messagingv2"},
    )
    daemon = cloud.enter_context(servers.Daemon(files)).wait_ready()

    record = "SELECT host, topic, version FROM services WHERE `binary` = 'nova-scheduler'"
    beating = servers.wait_until(lambda: cloud.sql("cell1", f"{record} AND report_count > 2"))
    assert beating == [("lab-controller", "scheduler", 70)]
    servers.wait_until(lambda: not cloud.sql("cell1", "SELECT 1 FROM compute_nodes WHERE mapped=0"))
    assert cloud.sql("api", "SELECT host FROM host_mappings ORDER BY 1") == [("mapped",), ("new",)]

    cloud.add_cell("cell0")
    cloud.add_host("in-a-new-cell", cell="cell0", gib=256)
    daemon.process.send_signal(signal.SIGHUP)
    servers.wait_until(lambda: "Reloaded" in daemon.log)
    seen = json.loads(lab.run("-m", "tests.support.nova_booter", cloud.lab.state))
    assert (seen["host"], seen["refusal"]) == ("in-a-new-cell", "NoValidHost")

    servers.wait_until(lambda: len(listener.heard) == 6)
    assert Counter(each[:2] for each in listener.heard) == {
        (publisher, phase): count
        for publisher in ("scheduler.lab-controller", "nova-scheduler:lab-controller")
        for phase, count in (("start", 2), ("end", 1))
    }
    ends = {each[0]: each[3] for each in listener.heard if each[1] == "end"}
    assert ends["nova-scheduler:lab-controller"] == seen["versioned"]
    # Of this, Nova sends its own object's private attributes.
    seen["legacy"]["request_spec"]["instance_properties"]["pci_requests"] = ANY
    assert ends["scheduler.lab-controller"] == seen["legacy"]
    assert "made-up-token" not in str(listener.heard) + daemon.log
    assert "X-Auth-Token" not in daemon.log


def test_no_password_is_shown_when_a_server_refuses_it(cloud, manage, refusing_port):
    url = f"mysql+pymysql://nova:hunter2@127.0.0.1:{refusing_port}/nova"
    keystone = {"auth_type": "password", "auth_url": f"http://127.0.0.1:{refusing_port}/v3"}
    keystone |= {"username": "nova", "password": "hunter2", "user_domain_name": "d"}
    for groups in (
        {"api_database": {"connection": url}},
        {"placement_database": {"connection": url}},
        {"placement": keystone},
        {"placement": keystone | {"password": "a$hunter2"}},
    ):
        done = manage(*cloud.flags(**groups), "config", "check")
        assert done.status in (1, 2)
        assert ("hunter2" in done.err, done.err.count("\n")) == (False, 1)


def test_a_plug_in_sees_each_instance_once_and_no_migration_as_one(cloud, monkeypatch):
    seen = {}

    def witness(host, request):
        seen[host.host] = {u: (i.project_id, i.flavor_name) for u, i in host.instances.items()}
        return True

    witness.reads = ["host.host", "host.instances"]
    monkeypatch.setattr(plugins, "installed", lambda: Plugins({"Witness": lambda: witness}))
    cloud.add_hosts("a", "b", gib=64)
    settled, mover = cloud.add_instance("a", project_id="q"), cloud.add_instance("a")
    scheduler = cloud.scheduler(options={"enabled_filters": ["Witness"]})
    cloud.start_move(mover, "a")
    cloud.allocate(mover, "b")
    scheduler.boot()
    moving = {mover: ("p", "small")}
    assert seen == {"a": {settled: ("q", "small"), **moving}, "b": moving}
