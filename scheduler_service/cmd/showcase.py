"""The made-up cloud that ``demo --serve`` shows: its fleet, and the last few hours of its life."""

import itertools
import random
import time
import uuid
from collections.abc import Iterator
from typing import Any

from scheduler_service.backends.sql.backend import SqlBackend
from scheduler_service.formats import fleet_file, request
from scheduler_service.manager import Manager
from scheduler_service.model.comparison import Comparison
from scheduler_service.model.decision import Decision
from scheduler_service.model.settings import Settings

_SILENT_HOST = "east-b4"

# Each zone's racks, and the share of their memory that is in use at the start.
_ZONES = {"east": (0.82, 0.66), "north": (0.9, 0.93), "west": (0.55, 0.3)}
_HOSTS_IN_A_RACK = 8
_PROJECTS = ("analytics", "billing", "build-farm", "search", "storefront")
_FLAVORS = {"small": (2, 8, 40), "medium": (4, 16, 80), "large": (8, 32, 160)}
_ORDINARY_REQUESTS = 40

_WEB = {"id": "web", "policy": "anti-affinity", "scope": "rack"}
_CACHE = {"id": "cache", "policy": "anti-affinity"}
_TRAINING = {
    "project_id": "analytics",
    "resources": {"VCPU": 8, "MEMORY_MB": 65536},
    "extra_specs": {"hw:cpu_policy": "dedicated", "hw:mem_page_size": "1GB"},
    "devices": [{"type": "GPU"}],
}


class Showcase:
    """A manager whose history is made by real requests, on a clock that starts hours ago."""

    def __init__(self, settings: Settings, backend: SqlBackend) -> None:
        self._rng, self._backend = random.Random(0), backend
        self._minutes_ago, self._numbers = 180.0, itertools.count(1)
        self.manager = Manager(settings, backend, lambda: time.time() - 60 * self._minutes_ago, 0)
        fleet = self._fleet()
        self._hosts = [entry["host"] for entry in fleet["hosts"]]
        self.manager.import_fleet(fleet_file.decode(fleet))
        self._live_through_history()

    def send_heartbeats(self) -> None:
        for host in self._hosts:
            if host != _SILENT_HOST:
                self.manager.heartbeat(host)

    def _uuid(self) -> str:
        return str(uuid.UUID(int=self._rng.getrandbits(128), version=4))

    def _guest(self) -> dict[str, Any]:
        resources = _resources(self._rng.choice(list(_FLAVORS)))
        return {"resources": resources, "project_id": self._rng.choice(_PROJECTS)}

    def _guests(self, gib: float) -> Iterator[dict[str, Any]]:
        """Yield instances until the next would take their memory past this amount."""
        while (gib := gib - (guest := self._guest())["resources"]["MEMORY_MB"] / 1024) >= 0:
            name = f"{guest['project_id']}-{next(self._numbers)}"
            yield {"uuid": self._uuid(), "name": name, **guest}

    def _fleet(self) -> dict[str, Any]:
        hosts: dict[str, dict[str, Any]] = {}
        for zone, shares in _ZONES.items():
            for letter, share in zip("ab", shares, strict=True):
                for number in range(1, _HOSTS_IN_A_RACK + 1):
                    name, used = f"{zone}-{letter}{number}", self._rng.gauss(share, 0.09)
                    hosts[name] = _host(name, zone, f"{zone}-{letter}")
                    hosts[name]["instances"] = list(self._guests(384 * min(used + 0.03, 1)))
        hosts |= {name: _gpu_host(name) for name in ("gpu-1", "gpu-2", "gpu-3", "gpu-4")}
        # These are for the audit to find: a host that lost some memory, and a broken group.
        hosts["east-a3"]["inventory"]["MEMORY_MB"] = 256 * 1024
        for number, guest in enumerate(hosts["west-a2"]["instances"][:2], 1):
            guest |= {"name": f"cache-{number}", "project_id": "search", "group": _CACHE}
        ssd = [name for name in hosts if name.startswith("east-")]
        return {
            "hosts": list(hosts.values()),
            "aggregates": [{"name": "fast-disks", "hosts": ssd, "metadata": {"ssd": "true"}}],
        }

    def _live_through_history(self) -> None:
        self.manager.set_enabled(["west-a7"], False, "Waiting for a new power supply")
        for number in range(_ORDINARY_REQUESTS):
            self._compare(self._select(175 - 3 * number, self._guest()), number)
        web = {"resources": _resources("medium"), "project_id": "storefront", "group": _WEB}
        self._select(52, web | {"num_instances": 4})
        self._select(47, _TRAINING | {"num_instances": 3})
        self._select(41, _TRAINING | {"devices": [{"type": "GPU", "slots": 500}]})
        self._select(33, _TRAINING | {"devices": [{"type": "GPU", "count": 4}]})
        self._select(26, web | {"num_instances": 4})
        self._minutes_ago = 18
        self.manager.heartbeat(_SILENT_HOST)
        self._select(12, self._guest())
        database = {"project_id": "billing", "resources": {"VCPU": 16, "MEMORY_MB": 131072}}
        self._select(6, database | {"availability_zone": "north"})
        self._select(4, database, confirm=False)
        self._select(1, self._guest(), confirm=False)
        self._minutes_ago = 0
        self.send_heartbeats()
        self.manager.fleet_audit()

    def _select(self, minutes_ago: float, asked: dict[str, Any], confirm: bool = True) -> Decision:
        self._minutes_ago = minutes_ago
        uuids = [self._uuid() for _ in range(asked.get("num_instances", 1))]
        decoded = request.decode(asked, uuids, self.manager.rulebook)
        decision = self.manager.select(f"req-{self._uuid()}", decoded)
        if confirm and decision.placements:
            self.manager.confirm(uuids)
        return decision

    def _compare(self, decision: Decision, number: int) -> None:
        """Store what a shadow run would, if Nova now and then took our last finalist."""
        ours, last = decision.placements[0].destination.host, decision.diagnosis.finalists[-1]
        found = Comparison(decision.request_id, decision.decided_at, "same", (ours,), (ours,))
        if number % 16 == 0:
            why = f"Nova chose {last.host}, which RAMWeigher scores below our best, {ours}."
            found = Comparison(*found[:2], "different", (ours,), (last.host,), "RAMWeigher", why)
        self._backend.comparisons.record(found)


def _resources(flavor: str) -> dict[str, int]:
    cpus, gib, disk = _FLAVORS[flavor]
    return {"VCPU": cpus, "MEMORY_MB": gib * 1024, "DISK_GB": disk}


def _host(name: str, zone: str, rack: str) -> dict[str, Any]:
    cpus = {"total": 64, "allocation_ratio": 2.0}
    inventory = {"VCPU": cpus, "MEMORY_MB": 384 * 1024, "DISK_GB": 4096}
    return {"host": name, "availability_zone": zone, "racks": [rack], "inventory": inventory}


def _gpu_host(name: str) -> dict[str, Any]:
    """Return a host with two NUMA cells, each of which has 16 dedicated CPUs and a GPU."""
    return _host(name, "west", "west-gpu") | {
        "inventory": {"PCPU": 32, "MEMORY_MB": 256 * 1024},
        "numa": [
            {
                "id": cell,
                "socket": cell,
                "memory_mb": 128 * 1024,
                "dedicated_cpus": f"{16 * cell}-{16 * cell + 15}",
                "huge_pages": {"1G": 112},
            }
            for cell in (0, 1)
        ],
        "devices": [
            {"address": address, "type": "GPU", "model": "A100", "numa": cell, "slots": 1000}
            for cell, address in enumerate(("0000:3b:00.0", "0000:af:00.0"))
        ],
    }
