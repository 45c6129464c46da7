"""Reading Nova's descriptions of hardware. Its present forms are in the recorded answers."""

import json

import pytest

from scheduler_service.exceptions import InvalidRequest
from scheduler_service.formats.nova_hardware import guest_request, host_hardware
from scheduler_service.model.hardware import Cell, GuestCell

CELL = {"id": 0, "cpuset": [1, 0], "memory": 512}
POOL = {"vendor_id": "8086", "product_id": "1520", "count": 2, "numa_node": 0}


def versioned(version="1.0", **data):
    return {"nova_object.version": version, "nova_object.data": data}


def test_text_and_objects_are_read_alike():
    columns = versioned(cells=[versioned(**CELL)]), versioned(objects=[versioned(**POOL, tags={})])
    hardware = host_hardware(*columns)
    assert hardware == host_hardware(*map(json.dumps, columns))
    assert (hardware.cells, hardware.devices[0].free) == ((Cell(0, 512, (0, 1), (0, 1)),), 2)


def test_the_oldest_columns_are_read():
    topology = {"cells": [{"id": 0, "cpus": "0,1", "mem": {"total": 512, "used": 64}}]}
    pool = POOL | {"physical_network": "red", "extra_info": {}}
    hardware = host_hardware(json.dumps(topology), json.dumps(pool))
    assert hardware.cells == (Cell(0, 512, (0, 1), (0, 1), used_memory_mb=64),)
    assert ("physical_network", "red") in hardware.devices[0].tags
    assert len({device.address for device in host_hardware(None, [pool, pool]).devices}) == 2


@pytest.mark.parametrize(
    ("topology", "pools", "problem"),
    [
        ("{", None, "numa_topology: the text is not valid JSON"),
        pytest.param("[" * 100_000, None, "not valid JSON", id="deep"),
        ("7", None, "numa_topology: expected `object`"),
        (versioned("2.0", cells=[]), None, "unknown version 2.0"),
        ({"cells": [{"id": 0}]}, None, "missing key `cpuset`"),
        ({"cells": [CELL, CELL]}, None, "same id"),
        ({"cells": [CELL | {"siblings": [[0, 1], [1]]}]}, None, "in two cores"),
        ({"cells": [CELL | {"mempages": [{"size_kb": 0, "total": 1}]}]}, None, "size_kb"),
        ({"cells": [CELL | {"id": n} for n in range(65)]}, None, "<= 64"),
        (None, [POOL | {"count": -1}], "pci_stats[0].count"),
        (None, {"objects": 3}, "pci_stats: expected `array`"),
    ],
)
def test_a_malformed_column_is_marked(topology, pools, problem):
    assert problem in host_hardware(topology, pools).malformed


def test_a_spec_with_no_topology_or_devices_asks_for_nothing():
    assert guest_request(None, versioned(requests=[]), versioned(physnets=["red"])) is None


def test_an_old_dedicated_cell_pins_its_cpuset():
    topology = versioned(cells=[versioned(**CELL, cpu_policy="dedicated")])
    assert guest_request(topology, None).cells == (GuestCell(512, 0, 2),)


def test_a_guest_past_a_limit_is_refused():
    with pytest.raises(InvalidRequest, match="more than 1024 devices"):
        guest_request(None, versioned(requests=[{"count": 2000, "spec": [{}]}]))
