"""Nova's real RPC client, and the requests a conductor would hand to it."""

from __future__ import annotations

import logging
import os
import warnings
from dataclasses import dataclass, field
from typing import Any

from . import fleet as fl
from .settings import CELL1_UUID, Settings


def import_nova() -> None:
    os.environ["OS_NOVA_DISABLE_EVENTLET_PATCHING"] = "true"
    # Deprecation notices from Nova's dependencies would bury the lab's output.
    warnings.filterwarnings("ignore", module="cursive")
    logging.getLogger("oslo.messaging").setLevel(logging.ERROR)
    from nova import monkey_patch

    monkey_patch.patch(backend="threading")
    from nova import objects

    objects.register_all()


def load_nova(settings: Settings, transport_url: str | None = None) -> None:
    """Configure Nova in this process. Call once, before anything else here."""
    import_nova()
    from nova import config

    if transport_url:  # oslo.config prefers the environment to the file
        os.environ["OS_DEFAULT__TRANSPORT_URL"] = transport_url
    config.parse_args(["lab", "--config-file", str(settings.path("nova.conf"))])


def scheduler_api(version: str = "4.5") -> Any:
    """A `SchedulerAPI` pinned to `version`, as during a rolling upgrade."""
    from nova.scheduler import rpcapi

    rpcapi.CONF.set_override("scheduler", version, group="upgrade_levels")
    return rpcapi.SchedulerAPI()


def user_context() -> Any:
    from nova import context

    return context.RequestContext(
        user_id=fl.USER_ID,
        project_id=fl.PROJECT_ID,
        user_name="alice",
        project_name="demo",
        user_domain_id="default",
        project_domain_id="default",
        roles=["member", "reader"],
        is_admin=False,
        auth_token="made-up-token",
        remote_address="192.0.2.10",
    )


@dataclass
class Request:
    """One call to select_destinations, in fields that JSON can express."""

    note: str = ""
    version: str = "4.5"
    count: int = 1
    objects: bool = True
    alternates: bool = False
    vcpus: int = 2
    memory_mb: int = 4096
    root_gb: int = 40
    ephemeral_gb: int = 0
    swap_mb: int = 0
    extra_specs: dict[str, str] = field(default_factory=dict)
    image_properties: dict[str, str] = field(default_factory=dict)
    from_volume: bool = False
    zone: str | None = None
    hints: dict[str, Any] = field(default_factory=dict)
    ignore_hosts: list[str] | None = None
    force_hosts: list[str] | None = None
    force_nodes: list[str] | None = None
    destination: dict[str, Any] | None = None  # Destination fields; the cell is added
    group_policy: str | None = None
    group_rules: dict[str, str] = field(default_factory=dict)
    group_members: list[str] = field(default_factory=list)  # the new instances are added
    group_hosts: list[str] = field(default_factory=list)
    pci_devices: int = 0
    devices: list[dict[str, Any]] = field(default_factory=list)  # InstancePCIRequest fields
    physnets: list[str] | None = None  # with `tunneled`, the spec's network_metadata
    tunneled: bool = False
    instance: str | None = None  # an existing guest, for moves and rebuilds

    def instance_uuids(self, label: object) -> list[str]:
        if self.instance:
            return [self.instance]
        return [fl.stable_uuid("instance", label, number) for number in range(self.count)]


def build_spec(request: Request, uuids: list[str], context: Any) -> Any:
    """Turn a Request into a RequestSpec, with Nova's own constructors."""
    from nova import objects
    from nova.virt import hardware

    flavor = objects.Flavor(
        id=1,
        flavorid="lab-1",
        name="lab.flavor",
        vcpus=request.vcpus,
        memory_mb=request.memory_mb,
        root_gb=request.root_gb,
        ephemeral_gb=request.ephemeral_gb,
        swap=request.swap_mb,
        rxtx_factor=1.0,
        vcpu_weight=0,
        disabled=False,
        is_public=True,
        description=None,
        extra_specs=request.extra_specs,
    )
    image: dict[str, Any] = {
        "status": "active",
        "min_ram": 0,
        "min_disk": 0,
        "size": 1 << 30,
        "properties": request.image_properties,
    }
    if not request.from_volume:  # a volume has properties, but no image id or format
        image |= {
            "id": fl.stable_uuid("image"),
            "name": "lab-image",
            "disk_format": "qcow2",
            "container_format": "bare",
        }
    image_meta = objects.ImageMeta.from_dict(image)

    hints, group = dict(request.hints), None
    if request.group_policy:
        hints["group"] = fl.stable_uuid("group", uuids[0])
        group = objects.InstanceGroup(
            id=1,
            uuid=hints["group"],
            name="lab-group",
            project_id=fl.PROJECT_ID,
            user_id=fl.USER_ID,
            policy=request.group_policy,
            policies=[request.group_policy],
            _rules=request.group_rules,
            hosts=request.group_hosts,
            members=list(dict.fromkeys(request.group_members + uuids)),
        )

    pci = objects.InstancePCIRequests(requests=[])
    if request.pci_devices:  # what the API makes of a pci_passthrough:alias extra spec
        pci.requests.append(
            objects.InstancePCIRequest(
                count=request.pci_devices,
                alias_name="lab-nic",
                numa_policy="legacy",
                request_id=fl.stable_uuid("pci", uuids[0]),
                spec=[{"vendor_id": "8086", "product_id": "154d", "dev_type": "type-PCI"}],
            )
        )
    for number, device in enumerate(request.devices):
        ids = {"request_id": fl.stable_uuid("pci", uuids[0], number)}
        if "alias_name" not in device:
            ids["requester_id"] = fl.stable_uuid("port", uuids[0], number)
        pci.requests.append(objects.InstancePCIRequest(**ids | device))

    properties = {
        "scheduler_hints": hints,
        "ignore_hosts": request.ignore_hosts,
        "force_hosts": request.force_hosts,
        "force_nodes": request.force_nodes,
    }
    spec = objects.RequestSpec.from_components(
        context,
        uuids[0],
        image_meta,
        flavor,
        hardware.numa_get_constraints(flavor, image_meta),
        pci,
        properties,
        group,
        request.zone,
        security_groups=objects.SecurityGroupList(),
    )
    spec.num_instances, spec.is_bfv = len(uuids), request.from_volume
    if request.physnets is not None or request.tunneled:
        spec.network_metadata = objects.NetworkMetadata(
            physnets=set(request.physnets or ()), tunneled=request.tunneled
        )
    if request.destination is not None:
        cell = objects.CellMapping.get_by_uuid(context, CELL1_UUID)
        spec.requested_destination = objects.Destination(cell=cell, **request.destination)
    return spec


def select(api: Any, request: Request, uuids: list[str]) -> Any:
    context = user_context()
    spec = build_spec(request, uuids, context)
    as_objects = request.objects and request.version == "4.5"
    return api.select_destinations(context, spec, uuids, as_objects, request.alternates)


def announce_guests(fleet: fl.Fleet) -> None:
    """Send the periodic sync that every live compute service would send.

    Nova trusts its per-host instance cache only after this. Without it, each
    request costs one more SQL query per candidate host, which is not a fair test.
    """
    api, context = scheduler_api(), user_context().elevated()
    for host in fleet.hosts:
        api.sync_instance_info(context, host.name, [guest.uuid for guest in host.guests])
