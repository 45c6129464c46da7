"""One of the Nova lab's fleets as a fleet file. Both environments import this."""

from novalab import fleet as lab
from novalab.settings import CELL1_UUID


def fleet_file(fleet):
    return {
        "hosts": [_host(host) for host in fleet.hosts],
        "aggregates": [
            {"name": a.name, "uuid": a.uuid, "hosts": a.hosts, "metadata": a.metadata}
            for a in fleet.aggregates
        ],
    }


def _host(host):
    totals = {
        "VCPU": host.vcpus,
        "PCPU": host.pcpus,
        "MEMORY_MB": host.memory_mb,
        "DISK_GB": host.disk_gb,
        **host.custom_resources,
    }
    return {
        "host": host.name,
        "node": host.node,
        "uuid": host.uuid,
        "cell_uuid": CELL1_UUID,
        "traits": host.traits,
        "inventory": {
            name: {
                "total": total,
                "reserved": lab.RESERVED_RAM_MB if name == "MEMORY_MB" else 0,
                "allocation_ratio": lab.RATIOS.get(name, 1.0),
            }
            for name, total in totals.items()
            if total
        },
        "enabled": not host.disabled,
        "forced_down": host.down,
        "stats": {"io_workload": host.io_workload, "failed_builds": host.failed_builds},
        "hypervisor_type": "QEMU",
        "hypervisor_version": host.hypervisor_version,
        "host_ip": f"10.0.{host.index // 250}.{host.index % 250 + 1}",
        "supported_instances": [[host.arch, kind, "hvm"] for kind in ("qemu", "kvm")],
        "cpu_info": {"arch": host.arch, "model": "made-up", "features": ["aes", "sse4.2"]},
        "pci_devices_free": host.pci_devices,
        "instances": [
            {
                "uuid": guest.uuid,
                "project_id": lab.PROJECT_ID,
                "resources": {
                    "VCPU": guest.vcpus,
                    "MEMORY_MB": guest.memory_mb,
                    "DISK_GB": guest.disk_gb,
                },
            }
            for guest in host.guests
        ],
    }
