"""Nova's specs and casts."""

import json

import msgspec
import pytest

from scheduler_service.exceptions import InvalidRequest
from scheduler_service.nova.wire.replies import NoValidHost
from tests.support.cloud import GIB, guest, host
from tests.support.nova import NovaCloud, flavor, group, image, obj, spec


def roomy(name, **fields):
    inventory = {"VCPU": 64, "MEMORY_MB": 64 * GIB, "DISK_GB": 1000, "CUSTOM_X": 9}
    return {"host": name, "inventory": inventory, **fields}


@pytest.fixture
def cloud(driver):
    return NovaCloud([roomy("a", instances=[guest("old")]), roomy("b"), roomy("c")], driver=driver)


def causes(cloud, *args, **fields):
    with pytest.raises(NoValidHost) as raised:
        cloud.select(*args, **fields)
    return str(raised.value).split("Causes: ")[1].split(". ")[0]


@pytest.mark.parametrize(
    ("fields", "claimed"),
    [
        ({"flavor": flavor(root_gb=20, ephemeral_gb=5, swap=1025)}, {"DISK_GB": 27}),
        ({"flavor": flavor(root_gb=20, ephemeral_gb=5), "is_bfv": True}, {"DISK_GB": 5}),
        ({"flavor": flavor(root_gb=20, extra_specs={"resources:DISK_GB": "0"})}, {}),
        (
            {"flavor": flavor(extra_specs={"resources:VCPU": "3", "resources:CUSTOM_X": "2"})},
            {"VCPU": 3, "CUSTOM_X": 2},
        ),
        ({"flavor": flavor(extra_specs={"resources:VCPU": "-1", "resources:WIDGET": "2"})}, {}),
        (
            {"flavor": flavor(extra_specs={"resources:CUSTOM_X": "1", "resources1:CUSTOM_X": "2"})},
            {"CUSTOM_X": 3},
        ),
    ],
)
def test_a_flavor_becomes_resources(cloud, fields, claimed):
    [[choice, *_]] = cloud.select(**fields)
    [allocation] = json.loads(choice["allocation_request"])["allocations"].values()
    [claim] = [claim for claim in cloud.manager.claims() if claim["state"] == "pending"]
    assert allocation["resources"] == claim["resources"] == {"VCPU": 1, "MEMORY_MB": 4096} | claimed


def test_bare_metal_nodes_are_taken_whole(driver):
    nodes = [{"host": "ironic", "node": f"n{n}", "inventory": {"CUSTOM_GOLD": 1}} for n in range(3)]
    specs = {"resources:CUSTOM_GOLD": "1", "resources:VCPU": "0", "resources:MEMORY_MB": "0"}
    cloud = NovaCloud(nodes, driver=driver)
    answer = cloud.select(["x", "y"], flavor=flavor(extra_specs=specs), num_instances=7)
    assert len({s["nodename"] for each in answer for s in each}) == 3
    assert causes(cloud, ["p", "q"], flavor=flavor(extra_specs=specs)) == "CUSTOM_GOLD"
    cloud.call("sync_instance_info", host_name="ironic", instance_uuids=["x", "y"])
    placed = {claim["instance_uuid"]: claim["nodename"] for claim in cloud.manager.claims()}
    assert placed == {"x": answer[0][0]["nodename"], "y": answer[1][0]["nodename"]}


def test_hosts_that_were_tried_are_left_out(cloud):
    nodes = [obj("ComputeNode", "1.19", host=name, hypervisor_hostname=name) for name in "ab"]
    retry = obj(
        "SchedulerRetries",
        "1.1",
        num_attempts=99,
        hosts=obj("ComputeNodeList", "1.17", objects=nodes),
    )
    assert cloud.ranked(retry=retry) == ["c"]
    legacy = {
        "request_spec": {"instance_properties": {"vcpus": 1, "memory_mb": 1, "uuid": "x"}},
        "filter_properties": {"retry": {"num_attempts": 2, "hosts": [["a", "a"], ["c", "c"]]}},
    }
    assert cloud.call("select_destinations", **legacy) == [
        {"host": "b", "nodename": "b", "limits": {}}
    ]
    assert len(cloud.claims()) == 1


def test_a_requested_host_is_still_filtered_but_a_forced_one_is_not(cloud):
    hints = {"different_host": ["old"]}
    destination = obj("Destination", "1.4", host="a")
    assert (
        causes(cloud, scheduler_hints=hints, requested_destination=destination)
        == "destination, different_host"
    )
    assert cloud.ranked(scheduler_hints=hints, force_hosts=["a"]) == ["a"]
    checked = hints | {"_nova_check_type": ["live_migrate"]}
    assert (
        causes(cloud, scheduler_hints=checked, force_hosts=["a"]) == "force_hosts, different_host"
    )


def test_a_cell_confines_a_move_unless_it_may_be_left(weighing_driver):
    cloud = NovaCloud(
        [host("a", 8, cell_uuid="one"), host("b", cell_uuid="two")], driver=weighing_driver
    )

    def within(cell, leave):
        return obj(
            "Destination",
            "1.4",
            cell=obj("CellMapping", "1.1", uuid=cell),
            allow_cross_cell_move=leave,
        )

    assert cloud.ranked(requested_destination=within("one", True)) == ["a"]
    assert cloud.ranked(requested_destination=within("one", True), ignore_hosts=["a"]) == ["b"]
    assert (
        causes(cloud, requested_destination=within("one", False), ignore_hosts=["a"])
        == "ignore_hosts, cell"
    )


def test_a_destinations_aggregates(cloud):
    cloud.load(
        {"aggregates": [{"name": n, "uuid": n, "hosts": list(n)} for n in ("ab", "bc", "c")]}
    )

    def allowed(**fields):
        return sorted(cloud.ranked(requested_destination=obj("Destination", "1.4", **fields)))

    assert allowed(aggregates=["ab,c", "bc"]) == ["b", "c"]
    assert allowed(forbidden_aggregates=["bc"]) == ["a"]


def test_a_rebuild_claims_nothing_and_heeds_only_the_image(driver):
    unfit = host(
        "a", 1, forced_down=True, enabled=False, supported_instances=[["x86_64", "kvm", "hvm"]]
    )
    cloud = NovaCloud(
        [unfit | {"instances": [guest("vm")]}, host("b")], driver=driver, objective="fewest_hosts"
    )
    rebuild = {"force_hosts": ["a"], "scheduler_hints": {"_nova_check_type": ["rebuild"]}}
    [[choice]] = cloud.select(
        **rebuild, image=image(hw_architecture="x86_64"), numa_topology={"cells": []}
    )
    assert (choice["service_host"], choice["allocation_request"]) == ("a", "null")
    assert (
        causes(cloud, **rebuild, image=image(hw_architecture="s390x"))
        == "force_hosts, image_properties"
    )
    assert cloud.claims() == [("vm", "a", "confirmed")]


def test_the_default_zone_means_anywhere_while_no_host_is_in_it(driver):
    cloud = NovaCloud([host("a", availability_zone="east")], driver=driver)
    assert cloud.ranked(availability_zone="nova") == ["a"]
    cloud.load({"hosts": [host("b")]})
    assert cloud.ranked(availability_zone="nova") == ["b"]


def test_members_are_those_stored_and_those_listed(cloud):
    [[first, *_]] = cloud.select(["x"], instance_group=group("anti-affinity", ["old", "deleted"]))
    rest = cloud.ranked(
        ["y"], instance_group=group("anti-affinity", ["old"], hosts=["a", "b", "c"])
    )
    assert sorted([first["service_host"], *rest]) == ["b", "c"]
    assert sorted(cloud.ranked(["old"], instance_group=group("anti-affinity", ["old"]))) == [
        "a",
        *rest,
    ]


def test_an_affinity_groups_hosts_count_only_if_no_member_is_known(cloud):
    assert cloud.ranked(instance_group=group("affinity", ["stranger"], hosts=["c"])) == ["c"]
    assert cloud.ranked(instance_group=group("affinity", ["old"], hosts=["c"])) == ["a"]


def test_a_finished_move_frees_its_source_for_the_group_on_any_process(driver, connect):
    apart = group("anti-affinity", ["first", "second"], hosts=["a"])
    one = NovaCloud(
        [host("a", instances=[guest("first")]), host("b")], backend=connect(), driver=driver
    )
    two = NovaCloud(backend=connect(), driver=driver)
    one.select(["first"], instance_group=apart, ignore_hosts=["a"])
    assert causes(two, ["second"], instance_group=apart) == "anti-affinity"
    one.call("delete_instance_info", host_name="a", instance_uuid="first")
    assert two.ranked(["second"], instance_group=apart) == ["a"]


@pytest.mark.parametrize(
    ("fields", "name"),
    [
        ({"requested_resources": [obj("RequestGroup", "1.3")]}, "request_groups"),
        (
            {"request_level_params": obj("RequestLevelParams", "1.1", same_subtree=[["a"]])},
            "request_groups",
        ),
        (
            {"requested_networks": obj("NetworkRequestList", objects=[obj("NetworkRequest")])},
            "routed_networks",
        ),
    ],
)
def test_what_cannot_be_honoured_is_refused_by_name(fields, name):
    cloud = NovaCloud([host("a")], query_placement_for_routed_network_aggregates=True)
    assert causes(cloud, **fields) == f"unsupported:{name}"


def test_a_refusal_names_the_request_and_the_causes_but_no_hosts_or_counts(cloud):
    with pytest.raises(NoValidHost) as raised:
        cloud.select(flavor=flavor(vcpus=65), ignore_hosts=["a"])
    assert (
        str(raised.value)
        == "No valid host was found. The hosts that might have served lack the vCPUs. "
        "Causes: ignore_hosts, VCPU. Request id: req-nova."
    )
    assert cloud.explain()["nearest_miss"]["host"] == "b"


@pytest.mark.parametrize(
    ("document", "message"),
    [
        (obj("RequestSpec", "2.0"), "spec_obj: unknown version 2.0 of RequestSpec"),
        (obj("RequestSpec", "new"), "unknown version new"),
        (obj("Flavor", "1.2"), "expected a RequestSpec object, got Flavor"),
        ({"nova_object.name": "RequestSpec"}, "missing key `nova_object.version`"),
        (obj("RequestSpec", "1.15"), "spec_obj: missing key `flavor`"),
        (spec(flavor=flavor(vcpus=0, memory_mb=0)), "it asks for no resources"),
        (spec(flavor=None), "spec_obj.flavor: expected `object`, got `null`"),
        (spec(flavor=flavor(vcpus=-1)), "spec_obj.flavor.vcpus: expected `int` >= 0"),
        (spec(flavor=flavor(extra_specs={"resources:VCPU": "9" * 20})), "spec_obj.flavor.VCPU"),
        (spec(image=obj("ImageMeta", "7.0")), "spec_obj.image: unknown version 7.0 of ImageMeta"),
        (spec(instance_group=group("near", [])), "unknown policy near"),
        (spec(scheduler_hints={"same_host": [["x"]]}), "spec_obj.scheduler_hints.same_host"),
        (spec(num_instances=10**6), "more than max_instances_per_request"),
    ],
)
def test_a_malformed_object_is_named(document, message):
    with pytest.raises(InvalidRequest, match=message):
        NovaCloud([host("a")]).call("select_destinations", spec_obj=document)


def test_unknown_fields_are_passed_over_and_secrets_are_not_kept(cloud):
    cell = obj("CellMapping", "1.1", uuid="one", transport_url="rabbit://u:s3cret@h/")
    reply = cloud.select(
        novelty="s3cret",
        requested_destination=obj("Destination", "1.9", cell=cell),
        flavor=flavor(extra_specs={"vendor:admin_password": "s3cret", "hw:pmu": "true"}),
        image=image(os_command_line="key=s3cret", img_signature="s3cret", os_type="linux"),
        scheduler_hints={"vendor": ["s3cret"]},
    )
    kept = msgspec.json.encode([reply, cloud.manager.explain("req-nova"), cloud.export()])
    assert b"s3cret" not in kept
    assert b"hw:pmu" in kept
    assert cloud.explain()["ignored_hints"] == ["vendor"]


class TestCasts:
    def twice(self, cloud, method, **arguments):
        cloud.call(method, **arguments)
        after_one = cloud.export()
        cloud.call(method, **arguments)
        assert cloud.export() == after_one

    def announce(self, cloud, name, **fields):
        instances = obj("InstanceList", "2.6", objects=[obj("Instance", "2.8", **fields)])
        self.twice(cloud, "update_instance_info", host_name=name, instance_info=instances)

    def test_a_build_is_confirmed_where_it_ran_at_the_size_that_was_claimed(self, cloud):
        cloud.select(force_hosts=["a"], flavor=flavor(root_gb=20), is_bfv=True)
        self.announce(cloud, "c", uuid="vm", flavor=flavor(root_gb=20))
        assert ("vm", "c", "confirmed") in cloud.claims()
        assert (cloud.used()["c"], cloud.used("DISK_GB")["c"]) == (4 * GIB, 0)

    def test_an_unknown_instance_is_sized_by_its_flavor_or_only_located(self, cloud):
        self.announce(cloud, "b", uuid="sized", flavor=flavor(memory_mb=99 * GIB))
        self.twice(cloud, "sync_instance_info", host_name="c", instance_uuids=["located"])
        assert cloud.used() == {"a": 4 * GIB, "b": 99 * GIB, "c": 0}
        assert cloud.ranked(scheduler_hints={"same_host": ["located"]}) == ["c"]

    @pytest.mark.parametrize(("deleted", "left"), [("a", ["b"]), ("b", ["a"]), ("c", ["a", "b"])])
    def test_a_deletion_releases_that_hosts_claim_and_no_other(self, cloud, deleted, left):
        cloud.select(["old"], force_hosts=["b"])
        self.announce(cloud, "b", uuid="old")
        self.twice(cloud, "delete_instance_info", host_name=deleted, instance_uuid="old")
        assert [name for _, name, _ in cloud.claims()] == left
        assert cloud.claims()[0][2] == "confirmed"

    def test_an_aggregate_can_be_renamed_and_can_name_a_host_before_it_reports(self, cloud):
        def update(**fields):
            self.twice(
                cloud, "update_aggregates", aggregates=[obj("Aggregate", "1.3", uuid="u", **fields)]
            )

        update(name="first", hosts=["a", "later"], metadata={"availability_zone": "east"})
        update(name="second")
        assert [(a["name"], a["hosts"]) for a in cloud.export()["aggregates"]] == [
            ("second", ["a"])
        ]
        cloud.call("report_host", host=host("later"))
        assert sorted(cloud.ranked(availability_zone="east")) == ["a", "later"]
        self.twice(cloud, "delete_aggregate", aggregate=obj("Aggregate", "1.3", uuid="u"))
        assert causes(cloud, availability_zone="east") == "availability_zone"

    def test_a_late_deletion_spares_a_new_aggregate_of_the_same_name(self, cloud):
        cloud.call("update_aggregates", aggregates=[obj("Aggregate", "1.3", uuid="new", name="x")])
        cloud.call("delete_aggregate", aggregate=obj("Aggregate", "1.3", uuid="old", name="x"))
        assert len(cloud.export()["aggregates"]) == 1
