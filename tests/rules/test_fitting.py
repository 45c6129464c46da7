"""Fitting guests on a host's cells and devices."""

import random
from itertools import islice
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from scheduler_service.formats.reasons import words
from scheduler_service.model.column import Column
from scheduler_service.model.hardware import (
    LARGE_PAGES,
    AssignedCell,
    AssignedDevice,
    Assignment,
    Cell,
    Device,
    DeviceRequest,
    GuestCell,
    Hardware,
    HardwareRequest,
    Pages,
)
from scheduler_service.rules import fitting
from tests.support.brute_fitter import Ledger
from tests.support.oracle import Recording, is_free
from tests.support.properties import examples
from tests.support.random_hardware import random_hardware, random_request

ORACLE = Path(__file__).parents[1] / "nova/recordings/hardware/oracle.jsonl.gz"
# A host takes too many draws for Hypothesis to control each one.
SEEDED = st.integers(0, 2**32).map(random.Random)


def host(*free_cpus, devices=(), **more):
    cells = [
        Cell(id, 8192, dedicated_cpus=tuple(range(100 * id, 100 * id + count)), **more)
        for id, count in enumerate(free_cpus)
    ]
    return Hardware(tuple(cells), tuple(devices))


def pinned(*counts, **more):
    return HardwareRequest(tuple(GuestCell(1024, 0, n) for n in counts), "dedicated", **more)


def gpus(*cells, **more):
    return [Device(f"gpu{n}", "GPU", cell=cell, **more) for n, cell in enumerate(cells)]


def test_every_recorded_answer_of_novas_is_matched():
    tally, disagreements = Recording(ORACLE).compare()
    assert disagreements == []
    assert tally == {"answers": 4000, "passes": 1619, "afresh": 34, "kept_more": 1}


@given(SEEDED, st.booleans())
def test_a_batch_gets_what_brute_force_allows(rng, pack):
    hardware = start = random_hardware(rng)
    ledger, held = Ledger(hardware), []
    for _ in range(8):
        request = random_request(rng)
        given = fitting.fit(hardware, request, pack)
        assert isinstance(given, Assignment) == ledger.can_fit(request)
        if isinstance(given, Assignment):
            assert is_free(hardware, given)
            ledger.take(request, given)
            hardware = fitting.consumed(hardware, given)
            held.append(given)
        else:
            assert not words(given).startswith(given.kind.replace("_", " ") + " (")
    assert fitting.consumed(start, *held) == hardware


@given(SEEDED)
def test_alternatives_are_valid_and_distinct_and_start_with_the_usual_fit(rng):
    hardware, request = random_hardware(rng), random_request(rng)
    found = list(islice(fitting.alternatives(hardware, request), 20))
    assert found[:1] == [fitting.fit(hardware, request)][: Ledger(hardware).can_fit(request)]
    assert len(set(found)) == len(found)
    for each in found:
        Ledger(hardware).take(request, each)


@examples(100)
@given(SEEDED, st.booleans(), st.booleans())
def test_a_survey_of_reduced_states_agrees_with_fitting_each_host(rng, nova, pack):
    hosts = [random_hardware(rng) for _ in range(28)] + [Hardware(), Hardware(malformed="torn")]
    rng.shuffle(hosts)
    states, survey = [*map(fitting.reduced, hosts)], fitting.Survey()
    for _ in range(3):
        request, most = random_request(rng, nova), rng.choice((1, 4))
        expected = [fitting.copies(each, request, most, pack) for each in hosts]
        for known in (10, 13, 30, 12):
            assert survey.copies(states[:known], request, most, pack).tolist() == expected[:known]


def test_a_column_answers_by_row_as_its_hosts_change():
    rows = np.arange(20)
    before = Column().updated(rows * 0 - 1, rows, [None, *map(host, range(1, 20))])
    assert fitting.room(before, pinned(6), 2).tolist() == [0] * 6 + [1] * 6 + [2] * 8
    after = before.updated(None, rows[[0, 19]], [host(3, 6), host(5, 5)])
    assert np.flatnonzero(fitting.room(after, pinned(6), 1)).tolist() == [0, *range(6, 19)]
    assert np.flatnonzero(fitting.room(before, pinned(6), 1)).tolist() == [*range(6, 20)]


@pytest.mark.parametrize(
    ("hardware", "guest", "expected"),
    [
        (host(2, 1), pinned(4), "cell 0 has 2 free dedicated CPUs, and needs 4"),
        (host(8, 1, 3), pinned(4, 4), "cell 2 has 3 free dedicated CPUs, and needs 4"),
        (host(4), pinned(2, 2), "has 1 NUMA cell, and needs 2"),
        (host(4), pinned(2, page_size_kb=LARGE_PAGES), "cell 0 has no huge pages"),
        (
            host(4, pages=(Pages(4, 2**20), Pages(2048, 600, used=100))),
            pinned(2, page_size_kb=2048),
            "cell 0 has 500 free pages of 2048 KiB, and needs 512",
        ),
        (
            host(4, devices=gpus(0, 0, slots=10, used=6)),
            HardwareRequest(devices=(DeviceRequest(type="GPU", slots=5),)),
            "has 0 devices (GPU) with 5 free slots, and needs 1",
        ),
        (
            host(4, 1, devices=gpus(1)),
            pinned(2, devices=(DeviceRequest(type="GPU"),)),
            "near enough to the devices",
        ),
        (Hardware(malformed="it is torn"), pinned(1), "cannot be read: it is torn"),
        (host(4), pinned(*[1] * 65), "a guest that has more than 64 NUMA cells"),
    ],
)
def test_a_refusal_says_what_the_host_lacks(hardware, guest, expected):
    assert words(fitting.fit(hardware, guest)).endswith(expected)


@pytest.mark.parametrize("nova", [False, True])
def test_eight_cells_in_sixteen_are_answered(nova):
    devices = (DeviceRequest(2, "required", type="GPU"),)
    guest = pinned(*[4] * 8, isolate_emulator=True, devices=devices, nova_compute=nova)
    roomy = host(*[5] * 14, 4, 4, devices=gpus(14, 15))
    assert {14, 15} < {cell.id for cell in fitting.fit(roomy, guest).cells}
    assert fitting.fit(host(*[5] * 15, 3, devices=gpus(14, 15)), guest).kind == "devices_far"
    assert fitting.fit(host(*[5] * 7, *[3] * 9, devices=gpus(0, 1)), guest).facts["free"] == 3


def test_a_hopeless_search_is_given_up():
    wanted = [DeviceRequest(8, type="GPU", slots=100 + n) for n in range(4)]
    devices = [Device(f"gpu{n}", "GPU", slots=150 + n) for n in range(31)]
    refusal = fitting.fit(host(devices=devices), HardwareRequest(devices=tuple(wanted)))
    assert refusal.kind == "too_many_ways"


def test_an_early_request_leaves_the_device_that_a_later_one_needs():
    hardware = host(devices=[Device("a", "GPU", "A100"), Device("b", "GPU", "T4")])
    wanted = DeviceRequest(type="GPU"), DeviceRequest(type="GPU", models=("A100",))
    assert len(fitting.fit(hardware, HardwareRequest(devices=wanted)).devices) == 2


def test_a_caller_can_choose_among_the_alternatives():
    hardware = host(8, 8, 4)
    assert [each.cells[0].id for each in fitting.alternatives(hardware, pinned(2))] == [0, 2]
    assert len(list(fitting.alternatives(hardware, pinned(2, nova_compute=True)))) == 1


def test_an_assignment_that_no_longer_matches_holds_what_is_left_of_it():
    hardware = host(4, devices=gpus(0))
    cells = AssignedCell(0, 1024, 2048, pinned_cpus=(3, 4)), AssignedCell(7, 1024)
    stale = Assignment(cells, (AssignedDevice("gone"), AssignedDevice("gpu0")))
    assert not is_free(hardware, stale)
    after = fitting.consumed(hardware, stale)
    assert (fitting.copies(after, pinned(1), 9), fitting.free_slots(after)) == (3, 0)


def test_what_is_held_is_not_free():
    hardware = host(4, devices=gpus(0))
    given = fitting.fit(hardware, pinned(1, devices=(DeviceRequest(),)))
    after = fitting.consumed(hardware, given)
    assert not is_free(after, replace(given, cells=()))
    assert not is_free(after, replace(given, devices=()))


def test_hosts_that_differ_only_in_names_have_one_reduced_state():
    one = Cell(0, 1024, (), (0, 1, 2, 3), ((0, 1), (2, 3)), pinned_cpus=(0,))
    other = Cell(0, 1024, (), (4, 5, 8, 9), ((4, 8), (5, 9)), pinned_cpus=(8,))
    hosts = Hardware((one,), (Device("a"),)), Hardware((other,), (Device("b"),))
    assert len({*map(fitting.reduced, hosts)}) == 1
