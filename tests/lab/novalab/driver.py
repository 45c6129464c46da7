"""Nova's fake hypervisor, made small, restartable and able to fail on request."""

from __future__ import annotations

import json
import os
import time
from pathlib import Path
from typing import Any

from nova.virt import fake, node

from .machines import HUGE, SMALL, Cell, Machine, Pages, numa_column
from .settings import CLOUD_DEVICE


class LabDriver(fake.FakeDriver):
    vcpus, memory_mb, local_gb = 8, 16384, 200

    # The parent makes up a new node UUID in each process, and Nova refuses such a restart.
    def get_nodenames_by_uuid(self, refresh: bool = False) -> dict[str, str]:
        return {node.get_local_node_uuid(): name for name in self.get_available_nodes()}

    def get_available_resource(self, nodename: str) -> dict[str, Any]:
        resources = super().get_available_resource(nodename)
        # The parent says no disk is free, which would blind the disk weigher.
        free = self.local_gb - self.resources.local_gb_used
        return {**resources, "uuid": node.get_local_node_uuid(), "disk_available_least": free}

    def get_host_ip_addr(self) -> str:
        return "127.0.0.1"

    def spawn(self, context: Any, instance: Any, *args: Any, **kwargs: Any) -> None:
        """Fail on the first host that tries a server with `fail_once` in its metadata."""
        if "fail_once" in instance.metadata:
            tried = Path(os.environ["NOVA_LAB_STATE"]) / "failed-once" / instance.uuid
            if not tried.exists():
                tried.parent.mkdir(exist_ok=True)
                tried.touch()
                raise RuntimeError("this server asked for its first build to fail")
        super().spawn(context, instance, *args, **kwargs)

    def live_migration(
        self,
        context: Any,
        instance: Any,
        dest: str,
        post_method: Any,
        recover_method: Any,
        block_migration: bool = False,
        migrate_data: Any = None,
    ) -> None:
        """Wait while the state folder has `hold-UUID`, and roll back once if it has `fail-UUID`."""
        state = Path(os.environ["NOVA_LAB_STATE"])
        while (state / f"hold-{instance.uuid}").exists():
            time.sleep(0.1)
        if (failure := state / f"fail-{instance.uuid}").exists():
            failure.unlink()
            recover_method(context, instance, dest, migrate_data)
        else:
            post_method(context, instance, dest, block_migration, migrate_data)


class HardwareDriver(LabDriver):
    """Two cells, each with four shared and six dedicated threads and 2 GiB of 2 MiB pages.

    Cell 0 has two PCI devices. Nova's own resource tracker pins, counts and frees them all.
    """

    capabilities = {**LabDriver.capabilities, "supports_pcpus": True}  # noqa: RUF012
    pcpus = 12

    def get_available_resource(self, nodename: str) -> dict[str, Any]:
        cells = []
        for number in range(2):
            cpus = list(range(10 * number, 10 * number + 10))
            cores = [[cpu, cpu + 1] for cpu in cpus[::2]]
            pages = {SMALL: Pages(6144 * 256), HUGE: Pages(1024)}
            cells.append(Cell(number, number, cores, cpus[:4], cpus[4:], 8192, pages))
        devices = [
            dict(
                CLOUD_DEVICE,
                address=f"0000:8{n}:00.0",
                dev_id=f"pci_0000_8{n}_00_0",
                dev_type="type-PCI",
                numa_node=0,
                label="lab-gpu",
            )
            for n in range(2)
        ]
        return super().get_available_resource(nodename) | {
            "vcpus": self.vcpus + self.pcpus,
            "numa_topology": numa_column(Machine("split", 1.0, 1.0, cells)),
            "pci_passthrough_devices": json.dumps(devices),
        }

    # Without these two flags, which libvirt's driver sets, a live migration pins nothing anew.
    def check_can_live_migrate_destination(self, *args: Any, **kwargs: Any) -> Any:
        data = super().check_can_live_migrate_destination(*args, **kwargs)
        data.dst_supports_numa_live_migration = True
        return data

    def check_can_live_migrate_source(
        self, context: Any, instance: Any, data: Any, *args: Any, **kwargs: Any
    ) -> Any:
        if instance.numa_topology:
            data.src_supports_numa_live_migration = True
        return data

    def update_provider_tree(
        self, provider_tree: Any, nodename: str, allocations: Any = None
    ) -> None:
        super().update_provider_tree(provider_tree, nodename, allocations)
        pcpu = {
            "total": self.pcpus,
            "min_unit": 1,
            "max_unit": self.pcpus,
            "step_size": 1,
            "allocation_ratio": 1.0,
            "reserved": 0,
        }
        inventory = provider_tree.data(nodename).inventory
        provider_tree.update_inventory(nodename, {**inventory, "PCPU": pcpu})
        provider_tree.add_traits(nodename, "HW_CPU_HYPERTHREADING")
