"""Nova's filters, pre-filters and weighers. benchmarks/nova_differential.py holds them to Nova."""

import json
from collections import Counter

import pytest

from scheduler_service.exceptions import InvalidConfiguration, InvalidRequest, RuleFailed
from tests.support.cloud import Cloud, guest, host, ram


@pytest.fixture
def cloud_of(driver):
    def make(filters, *hosts, **options):
        return Cloud(
            hosts, driver=driver, max_attempts=99, enabled_filters=filters.split(), **options
        )

    return make


def aggregate(*hosts, **metadata):
    return {"name": json.dumps([hosts, metadata]), "hosts": list(hosts), "metadata": metadata}


def described_hosts():
    return [
        host(
            "a",
            32,
            hypervisor_type="QEMU",
            hypervisor_version=9000000,
            cpu_info={"arch": "x86_64", "features": ["aes", "avx2"], "maxphysaddr": {"bits": 46}},
            stats={"tier": "gold", "disks": '{"nvme": 2}'},
            supported_instances=[["x86_64", "kvm", "hvm"], ["i686", "qemu", "hvm"]],
            host_ip="10.0.0.1",
        ),
        host(
            "b",
            hypervisor_version=8002002,
            cpu_info={"arch": "aarch64", "features": ["aes"], "maxphysaddr": {"bits": 40}},
            supported_instances=[["aarch64", "kvm", "hvm"]],
            host_ip="10.0.1.1",
            instances=[guest("old")],
        ),
        host("c", 16, host_ip="2001:db8::1"),
    ]


@pytest.mark.parametrize(
    ("key", "spec", "allowed"),
    [
        ("capabilities:hypervisor_version", "= 8002002", "ab"),
        ("capabilities:hypervisor_version", "== 8002002", "b"),
        ("capabilities:hypervisor_version", "!= 8002002", "a"),
        ("capabilities:hypervisor_version", "> 1", ""),
        ("capabilities:hypervisor_version", ">=", ""),
        ("capabilities:hypervisor_type", ">= 1", ""),
        ("capabilities:cpu_info:arch", "s< b", "b"),
        ("capabilities:cpu_info:arch", "<or> arm <or> x86_64", "a"),
        ("capabilities:cpu_info:features", "<in> av", "a"),
        ("capabilities:cpu_info:features", "<all-in> aes avx2", "a"),
        ("capabilities:free_ram_mb", "<= 32768", "ac"),
        ("capabilities:num_instances", "1", "b"),
        ("capabilities:tier", "gold", "a"),
        ("capabilities:stats:disks:nvme", ">= 2", "a"),
        ("capabilities:nothing", "1", ""),
        ("hypervisor_type", "QEMU", "a"),
        ("tier", "silver", "bc"),
        ("nothing", ">= text", "abc"),
        ("other:tier", "silver", "abc"),
        ("hw:maxphysaddr_bits", "42", "a"),
    ],
)
def test_capabilities(cloud_of, key, spec, allowed):
    cloud = cloud_of("ComputeCapabilitiesFilter", *described_hosts())
    assert cloud.allowed(extra_specs={key: spec}) == list(allowed)


@pytest.mark.parametrize(
    ("image", "allowed"),
    [
        ({}, "abc"),
        ({"hw_architecture": "AMD64"}, "a"),
        ({"architecture": "i386", "hypervisor_type": "kvm"}, ""),
        ({"img_hv_type": "kvm", "hw_vm_mode": "hv"}, "ab"),
        ({"img_hv_type": "kvm", "img_hv_requested_version": ">=9.0"}, "a"),
        ({"img_hv_requested_version": ">=9.0"}, "abc"),
        ({"img_hv_type": "kvm", "hw_maxphysaddr_bits": 42}, "a"),
    ],
)
def test_image_properties(cloud_of, image, allowed):
    assert cloud_of("ImagePropertiesFilter", *described_hosts()).allowed(
        image_properties=image
    ) == list(allowed)


@pytest.mark.parametrize(
    ("hints", "allowed"),
    [
        ({"build_near_host_ip": "10.0.0.200"}, "a"),
        ({"build_near_host_ip": "10.0.0.200", "cidr": "/16"}, "ab"),
        ({"build_near_host_ip": "0.0.0.0", "cidr": 0}, "ab"),
        ({"build_near_host_ip": "2001:db8::ffff", "cidr": "/64"}, "c"),
        ({"query": '[">=", "$free_ram_mb", 32768]'}, "ab"),
        ({"query": ["and", ["<", "$free_ram_mb", 40000, 20000], ["=", "$num_instances", 0]]}, "c"),
        ({"query": ["or", ["=", "$host", "c"], [">", "$hypervisor_version", 8999999]]}, "ac"),
        ({"query": ["in", "$stats.tier", "$host", "gold", "b"]}, "ab"),
        ({"query": ["not", ["=", "$host", "a"]]}, "bc"),
        ({"query": ["and", ["not", ["=", "$host", "a"]]]}, "abc"),
        ({"query": ["=", "$nothing", 1]}, ""),
        ({"query": ["=", "$service.disabled", False]}, "abc"),
        ({"query": "[]"}, "abc"),
    ],
)
def test_hints(cloud_of, hints, allowed):
    cloud = cloud_of("JsonFilter SimpleCIDRAffinityFilter", *described_hosts())
    assert cloud.allowed(scheduler_hints=hints) == list(allowed)


def test_a_query_is_asked_again_as_a_host_fills(cloud_of):
    cloud, hints = (
        cloud_of("JsonFilter", *described_hosts()),
        {"query": [">", "$free_ram_mb", 50000]},
    )
    assert cloud.refusal(4, scheduler_hints=hints).causes == {"query": 3}
    assert cloud.place(3, scheduler_hints=hints) == ["b"] * 3


def test_a_host_that_still_satisfies_a_query_sets_the_scale_for_a_batchs_alternates():
    # While "a" counts, its free memory dwarfs the others', so that the CPUs of "c" decide.
    sizes = {"a": (99, 10**6), "b": (9, 2000), "c": (10, 1000)}
    hosts = [{"host": n, "inventory": {"VCPU": c, "MEMORY_MB": m}} for n, (c, m) in sizes.items()]
    cloud = Cloud(hosts, enabled_filters=["JsonFilter"], io_ops_weight_multiplier=0)
    hints = {"query": [">", "$free_ram_mb", 0]}
    assert cloud.ask(2, resources={"MEMORY_MB": 1}, scheduler_hints=hints) == [["a", "c", "b"]] * 2


@pytest.mark.parametrize(
    ("request_", "message"),
    [
        ({"scheduler_hints": {"query": "[1,"}}, "is not JSON"),
        ({"scheduler_hints": {"query": '["xor", 1]'}}, "must be lists that each start with"),
        ({"scheduler_hints": {"query": '{"a": 1}'}}, "must be lists that each start with"),
        ({"scheduler_hints": {"query": '["<", "$host", 1]'}}, "values of different kinds"),
        (
            {"scheduler_hints": {"query": '["or",' * 17 + "1" + "]" * 17}},
            "nested more than 16 deep",
        ),
        ({"scheduler_hints": {"query": "[" * 4000}}, "nested more than 16 deep"),
        ({"scheduler_hints": {"query": json.dumps(["or", *[0] * 256])}}, "more than 256 terms"),
        ({"scheduler_hints": {"query": " " * 4097}}, "4096"),
        ({"scheduler_hints": {"build_near_host_ip": "near"}}, "do not make a network"),
        ({"extra_specs": {"capabilities:vcpus_total": ">= many"}}, ">= needs a number"),
        (
            {"image_properties": {"img_hv_type": "kvm", "img_hv_requested_version": "?"}},
            "malformed",
        ),
    ],
)
def test_what_a_filter_cannot_read_is_an_invalid_request(request_, message):
    filters = [
        "JsonFilter",
        "SimpleCIDRAffinityFilter",
        "ComputeCapabilitiesFilter",
        "ImagePropertiesFilter",
    ]
    with pytest.raises(InvalidRequest, match=message):
        Cloud(described_hosts(), enabled_filters=filters).place(**request_)


@pytest.mark.parametrize(
    ("name", "metadata", "request_", "allowed"),
    [
        (
            "AggregateInstanceExtraSpecsFilter",
            {"ssd": "no, yes"},
            {"extra_specs": {"ssd": "yes"}},
            "a",
        ),
        (
            "AggregateInstanceExtraSpecsFilter",
            {"n": "4"},
            {"extra_specs": {"aggregate_instance_extra_specs:n": ">= 5"}},
            "",
        ),
        ("AggregateInstanceExtraSpecsFilter", {"ssd": "yes"}, {"extra_specs": {"hw:x": "y"}}, "ab"),
        (
            "AggregateImagePropertiesIsolation",
            {"os_distro": "x, y"},
            {"image_properties": {"os_distro": "y"}},
            "ab",
        ),
        (
            "AggregateImagePropertiesIsolation",
            {"os_distro": "x"},
            {"image_properties": {"os_distro": "y"}},
            "b",
        ),
        (
            "AggregateImagePropertiesIsolation",
            {"hw_pmu": "True"},
            {"image_properties": {"hw_pmu": False}},
            "ab",
        ),
        ("AggregateMultiTenancyIsolation", {"filter_tenant_id_9": "t"}, {}, "b"),
        ("AggregateIoOpsFilter", {"max_io_ops_per_host": "0"}, {}, "b"),
        ("AggregateIoOpsFilter", {"max_io_ops_per_host": "none"}, {}, "ab"),
        ("AggregateNumInstancesFilter", {"max_instances_per_host": "0"}, {}, "b"),
        ("NumInstancesFilter", {"max_instances_per_host": "0"}, {}, "ab"),
    ],
)
def test_aggregate_filters(cloud_of, name, metadata, request_, allowed):
    cloud = cloud_of(name, host("a"), host("b"), aggregates=[aggregate("a", **metadata)])
    assert cloud.allowed(**request_) == list(allowed)


@pytest.mark.parametrize(
    ("name", "key", "field", "cause"),
    [
        ("AggregateMultiTenancyIsolation", "filter_tenant_id", "project_id", "tenant_isolation"),
        ("AggregateTypeAffinityFilter", "instance_type", "flavor_name", "flavor_affinity"),
        ("", "filter_tenant_id", "project_id", "tenant_aggregate"),
    ],
)
def test_every_list_in_metadata_is_split_and_trimmed(cloud_of, name, key, field, cause):
    confined = dict.fromkeys(
        ["limit_tenants_to_placement_aggregate", "placement_aggregate_required_for_tenants"],
        not name,
    )
    cloud = cloud_of(name, host("a"), aggregates=[aggregate("a", **{key: "t1, t2"})], **confined)
    for listed in ("t1", "t2"):
        assert cloud.place(**{field: listed}) == ["a"]
    for other in ("t3", "t"):
        assert cloud.refusal(**{field: other}).causes == {cause: 1}


def test_a_project_is_confined_to_its_aggregates_but_keeps_nobody_out(cloud_of):
    aggregates = [aggregate("a", filter_tenant_id="t1")]
    cloud = cloud_of(
        "", host("a"), host("b"), aggregates=aggregates, limit_tenants_to_placement_aggregate=True
    )
    assert (cloud.allowed(project_id="t1"), cloud.allowed(project_id="t2")) == (["a"], ["a", "b"])


def test_an_isolated_aggregate_needs_its_traits_to_be_asked_for(cloud_of):
    hosts = host("a", traits=["CUSTOM_WIN"]), host("b")
    aggregates = [aggregate("a", **{"trait:CUSTOM_WIN": "required"})]
    cloud = cloud_of("", *hosts, aggregates=aggregates, enable_isolated_aggregate_filtering=True)
    assert cloud.allowed() == ["b"]
    assert cloud.allowed(image_properties={"trait:CUSTOM_WIN": "required"}) == ["a"]


@pytest.mark.parametrize(("restrict", "others"), [(True, ["b"]), (False, ["a", "b"])])
def test_isolated_hosts(cloud_of, restrict, others):
    options = {
        "isolated_hosts": ["A"],
        "isolated_images": ["i"],
        "restrict_isolated_hosts_to_isolated_images": restrict,
    }
    cloud = cloud_of("IsolatedHostsFilter", host("a"), host("b"), **options)
    assert (cloud.allowed(image_properties={"id": "i"}), cloud.allowed()) == (["a"], others)


def test_counts_limit_a_batch(cloud_of):
    hosts = host("a", stats={"io_workload": 2}), host("b", instances=[guest("x"), guest("y")])
    cloud = cloud_of(
        "IoOpsFilter NumInstancesFilter", *hosts, max_io_ops_per_host=4, max_instances_per_host=3
    )
    assert cloud.refusal(4).causes == {"io_ops": 1, "num_instances": 1}
    assert sorted(cloud.place(3)) == ["a", "a", "b"]
    assert cloud.allowed(["x"]) == ["b"]


@pytest.mark.parametrize(
    ("request_", "traits"),
    [
        ({"extra_specs": {"trait1:CUSTOM_A": "required", "trait:CUSTOM_B": "maybe"}}, "CUSTOM_A"),
        ({"extra_specs": {"accel:device_profile": "x"}}, "COMPUTE_ACCELERATORS"),
        ({"image_properties": {"hw_virtio_packed_ring": True}}, "COMPUTE_NET_VIRTIO_PACKED"),
        ({"extra_specs": {"hw:sound_model": "virtio"}}, "COMPUTE_SOUND_MODEL_VIRTIO"),
        ({"extra_specs": {"os:secure_boot": "required"}}, "COMPUTE_SECURITY_UEFI_SECURE_BOOT"),
        (
            {
                "extra_specs": {
                    "hw:ephemeral_encryption": "yes",
                    "hw:ephemeral_encryption_format": "luks",
                }
            },
            "COMPUTE_EPHEMERAL_ENCRYPTION COMPUTE_EPHEMERAL_ENCRYPTION_LUKS",
        ),
        (
            {"extra_specs": {"hw:tpm_version": "2.0", "hw:tpm_secret_security": "host"}},
            "COMPUTE_SECURITY_TPM_2_0 COMPUTE_SECURITY_TPM_TIS "
            "COMPUTE_SECURITY_TPM_SECRET_SECURITY_HOST",
        ),
        ({"image_properties": {"disk_format": "raw"}}, "COMPUTE_IMAGE_TYPE_RAW"),
        ({"image_properties": {"hw_disk_bus": "sata"}}, "COMPUTE_STORAGE_BUS_SATA"),
    ],
)
def test_features_become_traits(request_, traits):
    traits = traits.split()
    hosts = [
        host("all", traits=traits),
        *(host(t, traits=[o for o in traits if o != t]) for t in traits),
    ]
    cloud = Cloud(hosts, query_placement_for_image_type_support=True, image_metadata_prefilter=True)
    assert cloud.allowed(**request_) == ["all"]


def test_the_disabled_trait_binds_until_an_operator_enables_the_host():
    cloud = Cloud([host("a", traits=["COMPUTE_STATUS_DISABLED"])])
    assert cloud.refusal().causes == {"disabled": 1}
    cloud.manager.set_enabled(["a"], True)
    assert cloud.place() == ["a"]


@pytest.mark.parametrize(
    ("better", "options", "request_"),
    [
        ({"hypervisor_version": 2}, {}, {}),
        ({"pci_devices_free": 0}, {}, {}),
        ({"instances": [{"uuid": "x"}]}, {"num_instances_weight_multiplier": 1}, {}),
        ({"metrics": {"load": 1}}, {"weight_setting": ["load=-1"]}, {}),
        (
            {"metrics": {}},
            {"weight_setting": ["load=1"], "required": False, "weight_multiplier": -1},
            {},
        ),
        (
            {"instances": [{"uuid": "x", "request": {"image_properties": {"os_type": "linux"}}}]},
            {"image_props_weight_multiplier": 1},
            {"image_properties": {"os_type": "linux"}},
        ),
    ],
)
def test_weighers(weighing_driver, better, options, request_):
    usual = {"hypervisor_version": 1, "pci_devices_free": 4, "metrics": {"load": 5}}
    cloud = Cloud(
        [host("a", **usual), host("b", **usual | better)], driver=weighing_driver, **options
    )
    assert cloud.place(**request_) == ["b"]


@pytest.mark.parametrize(
    ("values", "best"), [(["3"], "a"), (["3", "1"], "b"), (["3", "many"], "b"), (["nan"], "b")]
)
def test_aggregates_override_a_multiplier_with_their_least_value(weighing_driver, values, best):
    aggregates = [aggregate("a", ram_weight_multiplier=value) for value in values]
    assert Cloud([host("a", 32), host("b")], aggregates, driver=weighing_driver).place() == [best]


def test_a_required_metric_fails_the_request_by_name_unless_its_filter_is_on():
    hosts, options = [host("a"), host("b", 8, metrics={"load": 1})], {"weight_setting": ["load=1"]}
    with pytest.raises(RuleFailed, match="MetricsWeigher: host a does not report load"):
        Cloud(hosts, **options).place()
    assert Cloud(hosts, **options).place(ignore_hosts=["b"]) == ["a"]
    assert Cloud(hosts, **options, enabled_filters=["MetricsFilter"]).ask() == [["b"]]


def test_weighing_by_share_spreads_over_unlike_hosts(weighing_driver):
    def spread(weigh_by):
        cloud = Cloud(
            [host("small", 512), host("big", 2048)],
            driver=weighing_driver,
            weight_classes=["RAMWeigher"],
            weigh_by=weigh_by,
        )
        return Counter(cloud.place(40, resources=ram(32)))

    assert spread("amount") == {"big": 40}
    assert spread("share") == {"small": 8, "big": 32}


def test_the_one_good_host_of_1200_is_found(driver):
    group, names = {"id": "g", "policy": "affinity"}, [f"h{number:04}" for number in range(1200)]
    last = host(names.pop(), 8, instances=[guest("member", group=group)])
    assert Cloud([*(host(n, enabled=False) for n in names), last], driver=driver).place() == [
        "h1199"
    ]
    cloud = Cloud([*map(host, names), last], driver=driver)
    assert cloud.allowed(force_hosts=["h1199"]) == cloud.allowed(group=group) == ["h1199"]


def test_novas_dotted_paths_and_old_names_are_accepted():
    cloud = Cloud(
        available_filters=["nova.scheduler.filters.compute_filter.ComputeFilter"],
        enabled_filters=["RetryFilter", "RamFilter", "NUMATopologyFilter", "JsonFilter"],
        weight_classes=["nova.scheduler.weights.ram.RAMWeigher"],
    )
    rulebook = cloud.manager.rulebook
    assert (list(rulebook.filters), list(rulebook.weighers)) == (["JsonFilter"], ["RAMWeigher"])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"enabled_filters": ["ExactRamFilter"]}, "ExactRamFilter is left out; give each node"),
        ({"enabled_filters": ["AggregateCoreFilter"]}, "AggregateCoreFilter is left out"),
        (
            {"available_filters": ["acme.filters.Mine"]},
            "available_filters: unknown rule acme.filters.Mine",
        ),
    ],
)
def test_other_rules_are_refused_by_name(options, message):
    with pytest.raises(InvalidConfiguration, match=message):
        Cloud(**options)


def test_a_query_on_use_is_bounded_and_is_not_half_honoured_in_a_mixed_batch():
    cloud, on_use = (
        Cloud([host("a", 512)], enabled_filters=["JsonFilter"]),
        [">", "$free_ram_mb", 0],
    )
    with pytest.raises(InvalidRequest, match="too many terms for so many instances"):
        cloud.place(60, scheduler_hints={"query": ["and", *[on_use] * 50]})
    assert cloud.refusal(2, parts=[{}, {}], scheduler_hints={"query": on_use}).causes == {
        "unsupported:query": 1
    }


def test_a_move_keeps_a_trait_whose_name_looks_like_a_secret():
    cloud = Cloud([host("a", traits=["CUSTOM_HSM_KEY"]), host("b")])
    cloud.place(["x"], extra_specs={"trait:CUSTOM_HSM_KEY": "required"})
    cloud.call("confirm", instance_uuids=["x"])
    assert cloud.allowed(["x"]) == ["a"]
