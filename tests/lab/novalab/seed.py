"""Write a fleet straight into Nova's and Placement's tables, in bulk.

The rows imitate what libvirt compute services would have reported. Going
through the APIs would take many minutes for 10,000 hosts; this takes seconds.
"""

from __future__ import annotations

import json
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from typing import Any

import sqlalchemy as sa

from . import fleet as fl
from . import machines
from .settings import CELL0_UUID, CELL1_UUID, DATABASES, LabError, Settings

Row = dict[str, Any]
Tables = dict[str, list[Row]]

# Only databases that the lab created carry this table; no others are emptied.
MARKER = "created_by_nova_lab"


@contextmanager
def connect(url: str) -> Iterator[sa.Connection]:
    engine = sa.create_engine(url, poolclass=sa.pool.NullPool)
    with engine.begin() as connection:
        yield connection


def create_databases(settings: Settings) -> list[str]:
    """Create missing databases; return those whose schema is still to be built."""
    unbuilt = []
    with connect(settings.db_url) as db:
        for which in DATABASES:
            name = f"{settings.db_prefix}_{which}"
            db.exec_driver_sql(f"CREATE DATABASE IF NOT EXISTS {name} CHARACTER SET utf8mb3")
            tables = set(db.exec_driver_sql(f"SHOW TABLES FROM {name}").scalars())
            if tables and MARKER not in tables:
                raise LabError(f"database {name} is not the lab's: choose another --db-prefix")
            db.exec_driver_sql(f"CREATE TABLE IF NOT EXISTS {name}.{MARKER} (id INT PRIMARY KEY)")
            if not db.exec_driver_sql(f"SELECT COUNT(*) FROM {name}.{MARKER}").scalar():
                unbuilt.append(which)
    return unbuilt


def mark_built(settings: Settings, which: str) -> None:
    with connect(settings.database(which)) as db:
        db.exec_driver_sql(f"INSERT INTO {MARKER} VALUES (1)")


def empty(settings: Settings) -> None:
    """Remove all that an earlier fleet or cloud left, and map the two cells."""
    keep = {MARKER, "alembic_version", "traits", "resource_classes"}
    for which in DATABASES:
        with connect(settings.database(which)) as db:
            db.exec_driver_sql("SET FOREIGN_KEY_CHECKS = 0")
            for name in set(db.exec_driver_sql("SHOW TABLES").scalars()) - keep:
                if db.exec_driver_sql(f"SELECT 1 FROM `{name}` LIMIT 1").first():
                    db.exec_driver_sql(f"TRUNCATE TABLE `{name}`")
    _replace(settings.database("api"), {"cell_mappings": _cell_mappings(settings)})


def seed(settings: Settings, fleet: fl.Fleet) -> None:
    """Replace the previous fleet. Placement must have started at least once."""
    _replace(settings.database("api"), api_rows(settings, fleet))
    _replace(settings.database("cell1"), cell_rows(fleet, settings.numa))
    with connect(settings.database("placement")) as db:
        # Placement numbers its standard names itself; custom classes start at 10000.
        db.exec_driver_sql("INSERT IGNORE INTO traits (name) VALUES ('CUSTOM_LICENSED')")
        db.exec_driver_sql(
            "INSERT IGNORE INTO resource_classes (id, name) VALUES (10000, 'CUSTOM_WIDGET')"
        )
        traits = dict(db.exec_driver_sql("SELECT name, id FROM traits").all())
        classes = dict(db.exec_driver_sql("SELECT name, id FROM resource_classes").all())
    _replace(settings.database("placement"), _placement_rows(fleet, traits, classes))


def release(settings: Settings, consumers: list[str]) -> None:
    """Drop these consumers' claims, so the next request meets the same fleet."""
    with connect(settings.database("placement")) as db:
        for table, column in (("allocations", "consumer_id"), ("consumers", "uuid")):
            target = sa.table(table, sa.column(column))
            db.execute(target.delete().where(target.c[column].in_(consumers)))


def _replace(url: str, tables: Tables) -> None:
    with connect(url) as db:
        db.exec_driver_sql("SET FOREIGN_KEY_CHECKS = 0")
        for name, rows in tables.items():
            db.exec_driver_sql(f"TRUNCATE TABLE {name}")
            if rows:
                stamped = [{"created_at": _now(), **row} for row in rows]
                db.execute(sa.table(name, *map(sa.column, stamped[0])).insert(), stamped)
            db.exec_driver_sql(f"ANALYZE TABLE {name}")  # fair query plans from the start


def _now() -> datetime:
    return datetime.now(UTC).replace(tzinfo=None, microsecond=0)


def _cell_mappings(settings: Settings) -> list[Row]:
    cells = (("cell0", CELL0_UUID, "none:///"), ("cell1", CELL1_UUID, settings.transport_url))
    return [
        {
            "id": number,
            "uuid": uuid,
            "name": name,
            "transport_url": transport,
            "database_connection": settings.database(name),
            "disabled": False,
        }
        for number, (name, uuid, transport) in enumerate(cells, start=1)
    ]


def api_rows(settings: Settings, fleet: fl.Fleet) -> Tables:
    return {
        "cell_mappings": _cell_mappings(settings),
        "host_mappings": [{"cell_id": 2, "host": host.name} for host in fleet.hosts],
        "aggregates": [{"id": a.id, "uuid": a.uuid, "name": a.name} for a in fleet.aggregates],
        "aggregate_hosts": [
            {"aggregate_id": a.id, "host": host} for a in fleet.aggregates for host in a.hosts
        ],
        "aggregate_metadata": [
            {"aggregate_id": a.id, "key": key, "value": value}
            for a in fleet.aggregates
            for key, value in a.metadata.items()
        ],
    }


def cell_rows(fleet: fl.Fleet, numa: bool) -> Tables:
    from nova.objects.service import SERVICE_VERSION

    now = _now()
    return {
        "services": [
            {
                "id": h.index + 1,
                "uuid": fl.stable_uuid("service", h.index),
                "host": h.name,
                "binary": "nova-compute",
                "topic": "compute",
                "report_count": 1,
                "disabled": h.disabled,
                "forced_down": False,
                "version": SERVICE_VERSION,
                "deleted": 0,
                "updated_at": now,
                "last_seen_up": now - timedelta(days=365 if h.down else 0),
            }
            for h in fleet.hosts
        ],
        "compute_nodes": [_compute_node(host, numa) for host in fleet.hosts],
        "instances": [
            {
                "uuid": g.uuid,
                "host": h.name,
                "node": h.node,
                "compute_id": h.index + 1,
                "project_id": fl.PROJECT_ID,
                "user_id": fl.USER_ID,
                "vm_state": "active",
                "power_state": 1,
                "vcpus": g.vcpus,
                "memory_mb": g.memory_mb,
                "root_gb": g.disk_gb,
                "ephemeral_gb": 0,
                "hidden": False,
                "deleted": 0,
            }
            for h in fleet.hosts
            for g in h.guests
        ],
    }


def _compute_node(host: fl.Host, numa: bool) -> Row:
    ram_used = fl.RESERVED_RAM_MB + sum(guest.memory_mb for guest in host.guests)
    disk_used = sum(guest.disk_gb for guest in host.guests)
    count = len(host.guests)
    stats = {
        "num_instances": count,
        "num_vm_active": count,
        "num_task_None": count,
        f"num_proj_{fl.PROJECT_ID}": count,
        "io_workload": host.io_workload,
        "failed_builds": host.failed_builds,
    }
    cpu_info = {"arch": host.arch, "model": "made-up", "features": ["aes", "sse4.2"]}
    return {
        "id": host.index + 1,
        "service_id": host.index + 1,
        "uuid": host.uuid,
        "host": host.name,
        "hypervisor_hostname": host.node,
        "hypervisor_type": "QEMU",
        "hypervisor_version": host.hypervisor_version,
        "host_ip": f"10.0.{host.index // 250}.{host.index % 250 + 1}",
        "vcpus": host.vcpus + host.pcpus,
        "vcpus_used": sum(guest.vcpus for guest in host.guests),
        "memory_mb": host.memory_mb,
        "memory_mb_used": ram_used,
        "free_ram_mb": host.memory_mb - ram_used,
        "local_gb": host.disk_gb,
        "local_gb_used": disk_used,
        "free_disk_gb": host.disk_gb - disk_used,
        "disk_available_least": host.disk_gb - disk_used,
        "running_vms": count,
        "current_workload": host.io_workload,
        "cpu_allocation_ratio": fl.RATIOS["VCPU"],
        "ram_allocation_ratio": fl.RATIOS["MEMORY_MB"],
        "disk_allocation_ratio": fl.RATIOS["DISK_GB"],
        "cpu_info": json.dumps(cpu_info),
        "metrics": "[]",
        "supported_instances": json.dumps([[host.arch, kind, "hvm"] for kind in ("qemu", "kvm")]),
        "stats": json.dumps({key: str(value) for key, value in stats.items()}),
        "numa_topology": _numa_json(host) if numa else None,
        "pci_stats": _pci_json(host),
        "mapped": 1,
        "deleted": 0,
        "updated_at": _now(),
    }


def _numa_json(host: fl.Host) -> str:
    """Two equal NUMA cells with two threads per core and 4 KiB pages."""
    from nova import objects

    if isinstance(host, fl.HardwareHost):
        return str(machines.numa_column(host.machine))
    per_cell, memory = (host.vcpus + host.pcpus) // 2, host.memory_mb // 2
    cells = []
    for number in range(2):
        cpus = list(range(number * per_cell, (number + 1) * per_cell))
        split = host.vcpus // 2
        pages = objects.NUMAPagesTopology(size_kb=4, total=memory * 256, used=0, reserved=0)
        cells.append(
            objects.NUMACell(
                id=number,
                socket=number,
                cpuset=set(cpus[:split]),
                pcpuset=set(cpus[split:]),
                memory=memory,
                cpu_usage=0,
                memory_usage=0,
                pinned_cpus=set(),
                mempages=[pages],
                siblings=[{cpu, cpu + 1} for cpu in cpus[::2]],
                network_metadata=objects.NetworkMetadata(physnets=set(), tunneled=False),
            )
        )
    return json.dumps(objects.NUMATopology(cells=cells).obj_to_primitive())


def _pci_json(host: fl.Host) -> str:
    from nova import objects

    if isinstance(host, fl.HardwareHost):
        return machines.pci_column(host.machine)
    pool = objects.PciDevicePool(
        vendor_id="8086",
        product_id="154d",
        numa_node=0,
        count=host.pci_devices,
        tags={"dev_type": "type-PCI"},
    )
    pools = objects.PciDevicePoolList(objects=[pool] if host.pci_devices else [])
    return json.dumps(pools.obj_to_primitive())


def inventories(host: fl.Host) -> dict[str, Row]:
    """The host's Placement inventory, by resource class."""
    totals = {
        "VCPU": host.vcpus,
        "PCPU": host.pcpus,
        "MEMORY_MB": host.memory_mb,
        "DISK_GB": host.disk_gb,
        **host.custom_resources,
    }
    return {
        name: {
            "total": total,
            "reserved": fl.RESERVED_RAM_MB if name == "MEMORY_MB" else 0,
            "min_unit": 1,
            "max_unit": total,
            "step_size": 1,
            "allocation_ratio": fl.RATIOS.get(name, 1.0),
        }
        for name, total in totals.items()
        if total
    }


def _placement_rows(fleet: fl.Fleet, traits: dict[str, int], classes: dict[str, int]) -> Tables:
    ids = {host.name: host.index + 1 for host in fleet.hosts}
    return {
        "resource_providers": [
            {
                "id": ids[h.name],
                "uuid": h.uuid,
                "name": h.node,
                "generation": 1,
                "root_provider_id": ids[h.name],
            }
            for h in fleet.hosts
        ],
        "inventories": [
            dict(resource_provider_id=ids[h.name], resource_class_id=classes[name], **inventory)
            for h in fleet.hosts
            for name, inventory in inventories(h).items()
        ],
        "resource_provider_traits": [
            {"resource_provider_id": ids[h.name], "trait_id": traits[name]}
            for h in fleet.hosts
            for name in h.traits
        ],
        "placement_aggregates": [{"id": a.id, "uuid": a.uuid} for a in fleet.aggregates],
        "resource_provider_aggregates": [
            {"resource_provider_id": ids[name], "aggregate_id": a.id}
            for a in fleet.aggregates
            for name in a.hosts
        ],
        "projects": [{"id": 1, "external_id": fl.PROJECT_ID}],
        "users": [{"id": 1, "external_id": fl.USER_ID}],
        "consumers": [
            {"uuid": g.uuid, "project_id": 1, "user_id": 1, "generation": 1}
            for h in fleet.hosts
            for g in h.guests
        ],
        "allocations": [
            {
                "resource_provider_id": ids[h.name],
                "consumer_id": g.uuid,
                "resource_class_id": classes[name],
                "used": used,
            }
            for h in fleet.hosts
            for g in h.guests
            for name, used in (
                ("PCPU" if isinstance(g, fl.PinnedGuest) else "VCPU", g.vcpus),
                ("MEMORY_MB", g.memory_mb),
                ("DISK_GB", g.disk_gb),
            )
        ],
    }
