"""A refusal leads with the cause that decided it, and says what would help."""

import re
from pathlib import Path

import pytest

from scheduler_service.formats import causes, quantities
from scheduler_service.rules.catalogue import WEIGHERS
from tests.support.cloud import GIB, Cloud, guest, host, ram


def sized(name, vcpus=64, gib=64, gpus=0, **fields):
    inventory = {"VCPU": {"total": vcpus, "allocation_ratio": 4}, "MEMORY_MB": gib * GIB}
    return {"host": name, "inventory": inventory | ({"PGPU": gpus} if gpus else {}), **fields}


def holding(**resources):
    return [{"uuid": f"holds-{resources}", "resources": resources}]


def said(cloud, uuids=1, **request):
    error = cloud.refusal(uuids, **request)
    report = cloud.explain()
    assert error.deciding_cause == report["deciding_cause"]
    assert str(error) == " ".join(["No valid host was found.", *report["refusal"].values()])
    return {"cause": error.deciding_cause, **report["refusal"]}


def test_the_gpus_decide_though_more_hosts_are_counted_under_memory(driver):
    small = [sized(f"small{n}", gib=8) for n in range(3)]
    gpus = [sized("g1", gpus=4, instances=holding(PGPU=1)), sized("g2", gpus=2)]
    cloud = Cloud(small + gpus, driver=driver)
    assert said(cloud, resources=ram(32) | {"PGPU": 4}) == {
        "cause": "PGPU",
        "why": "No suitable host has 4 GPUs free: the most is 3 GPUs.",
        "asked": "The request is for 1 instance with 1 vCPU, 32 GiB of memory and 4 GPUs.",
        "hosts": "Of 5 hosts, 3 lack the memory and 2 lack the GPUs.",
        "nearest_miss": "Nearest miss: g1 is short of 1 GPU.",
        "advice": "Ask for less, delete some instances, or add a host. "
        "`make-room` looks for moves after which the request would fit.",
    }


@pytest.mark.parametrize("used", [1, 500])
def test_the_nearest_miss_of_an_oversized_request_is_the_largest_host(used):
    cloud = Cloud([sized("a"), sized("b", vcpus=128, instances=holding(VCPU=used)), sized("c")])
    words = said(cloud, resources={"VCPU": 150})
    assert words["why"] == "No host is large enough for 150 vCPUs: the largest can give 128 vCPUs."
    assert words["nearest_miss"] == "Nearest miss: b gives one instance at most 128 vCPUs."
    assert words["advice"] == "Ask for less, or add a larger host."


def test_the_resource_that_most_hosts_lack_decides_and_not_the_last_one_counted():
    hosts = [sized("a", vcpus=2), sized("b", vcpus=2), sized("c", gib=1)]
    words = said(Cloud(hosts), resources={"VCPU": 4, "MEMORY_MB": 2 * GIB})
    assert words["cause"] == "VCPU"
    assert words["why"] == "No host has room for all of it at once: of 3, 2 lack the vCPUs."
    assert words["advice"] == causes.advice("VCPU")


@pytest.mark.parametrize(
    ("special", "asked"),
    [
        ({"availability_zone": "west"}, {"availability_zone": "west"}),
        ({"traits": ["CUSTOM_X"]}, {"required_traits": ["CUSTOM_X"]}),
        ({"gpus": 1}, {"resources": {"PGPU": 1}}),
    ],
)
@pytest.mark.parametrize(
    ("state", "cause"), [({"enabled": False}, "disabled"), ({"forced_down": True}, "down")]
)
def test_an_outage_decides_if_it_took_the_only_suitable_host(special, asked, state, cause):
    words = said(Cloud([sized("a"), sized("z", **special, **state)]), **asked)
    assert (words["cause"], words["why"]) == (cause, f"Every suitable host is {cause}.")
    assert words["nearest_miss"] == f"Nearest miss: z is {cause}."


def test_an_outage_does_not_decide_while_a_suitable_host_is_merely_full():
    hosts = [
        host("a", 4, availability_zone="west", instances=[guest("old")]),
        host("b", availability_zone="west", forced_down=True),
        host("c", availability_zone="east"),
    ]
    words = said(Cloud(hosts), availability_zone="west")
    assert words["cause"] == "MEMORY_MB"
    assert words["advice"].endswith(
        "There is room on 1 host that is down and 1 host that is in another zone."
    )


def test_a_batch_is_judged_by_what_its_earlier_instances_left():
    words = said(Cloud([host("a", 10)]), 3)
    assert words["why"] == "No host has 4 GiB of memory free: the most is 2 GiB of memory."
    assert words["progress"] == "One at a time, room ran out after 2 of 3 instances."
    assert "3 instances with 1 vCPU and 4 GiB of memory each" in words["asked"]


def test_a_group_decides_though_another_host_is_down(driver):
    cloud = Cloud([host("a"), host("b", forced_down=True)], driver=driver)
    words = said(cloud, 2, group={"id": "web", "policy": "anti-affinity"})
    assert words["why"] == "Every suitable host would break the group's anti-affinity."


def test_a_class_that_no_host_has_is_named():
    words = said(Cloud([host("a")]), resources={"CUSTOM_FPGA": 1})
    assert words["why"] == "No host has any CUSTOM_FPGA."


@pytest.mark.parametrize(
    ("name", "number", "expected"),
    [
        ("MEMORY_MB", 32, "32 MiB of memory"),
        ("MEMORY_MB", 1536, "1.5 GiB of memory"),
        ("MEMORY_MB", 16383, "16,383 MiB (15.9 GiB) of memory"),
        ("DISK_GB", 10240, "10 TiB of disk"),
        ("PCPU", 1, "1 dedicated CPU"),
        ("CUSTOM_X", 2, "2 CUSTOM_X"),
    ],
)
def test_an_amount_has_its_unit_and_is_never_rounded(name, number, expected):
    assert quantities.amount(name, number) == expected


def test_every_documented_cause_and_every_weigher_has_its_own_words():
    page = (Path(__file__).parents[2] / "docs/rules.rst").read_text()
    cells = re.findall(r"^   [* ] - (``[a-z_-]+``(?:, ``[a-z_-]+``)*)$", page, re.MULTILINE)
    named = {name for cell in cells for name in re.findall(r"``(.+?)``", cell)}
    assert len(named) > 30
    assert [cause for cause in named if "plug-in" in causes.advice(cause)] == []
    assert [name for name in WEIGHERS if "plug-in" in causes.weighs(name)] == []
