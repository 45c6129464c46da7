"""The payloads of notifications, beside those that Nova makes of the same request specs."""

import json
from pathlib import Path

import pytest

from scheduler_service.nova.wire import notifications

HARDWARE = Path(__file__).with_name("recordings") / "hardware"
NOVAS = json.loads((HARDWARE / "notifications.json").read_text())


@pytest.mark.parametrize("name", NOVAS)
def test_a_guests_cells_and_devices_are_announced(name):
    call = json.loads((HARDWARE / f"{name}.json").read_text())
    spec, novas = call["request"]["message"]["args"]["spec_obj"], NOVAS[name]
    versioned = notifications.versioned(spec)["nova_object.data"]
    assert {key: versioned[key] for key in novas["versioned"]} == novas["versioned"]
    instance = notifications.legacy(spec)["request_spec"]["instance_properties"]
    assert instance["numa_topology"] == novas["legacy_topology"]
