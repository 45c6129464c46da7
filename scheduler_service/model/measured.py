"""What a report of totals leaves alone.

A machine can count what it has and what it runs. It cannot know what its operator has decided:
the ratios and reserves, which CPUs are set aside for pinning, or what its devices are called.
"""

import dataclasses

from msgspec import structs

from scheduler_service.model.claim import Claim, Instance
from scheduler_service.model.hardware import Cell, Device
from scheduler_service.model.host import Host
from scheduler_service.model.listing import HostEntry
from scheduler_service.model.values import PCPU, VCPU, by_class


def sets_cpus_aside(host: Host) -> bool:
    """Return whether a host's VCPU total counts only some of its CPUs, as others are dedicated."""
    cells = host.hardware.cells if host.hardware else ()
    return any(cell.dedicated_cpus and _is_divided(cell) for cell in cells)


def _is_divided(cell: Cell) -> bool:
    return cell.shared_cpus != cell.dedicated_cpus


def as_amendment(entry: HostEntry, stored: Host | None) -> HostEntry:
    """Return a report that changes only what the machine can have measured."""
    inventory = dict(entry.fields["inventory"])
    if stored and sets_cpus_aside(stored) and PCPU not in inventory:
        inventory.pop(VCPU, None)  # The machine has counted its dedicated CPUs too.
    entry = dataclasses.replace(entry, fields={**entry.fields, "inventory": by_class(inventory)})
    if stored and stored.hardware and (inside := entry.hardware):
        cells = {cell.id: cell for cell in stored.hardware.cells}
        devices = {device.address: device for device in stored.hardware.devices}
        inside = dataclasses.replace(
            inside,
            cells=inside.cells and tuple(_cell(c, cells.get(c.id)) for c in inside.cells),
            devices=inside.devices
            and tuple(_device(d, devices.get(d.address)) for d in inside.devices),
        )
        entry = dataclasses.replace(entry, hardware=inside)
    return dataclasses.replace(entry, amends=dict.fromkeys(inventory, ("total",)))


def _cell(seen: Cell, stored: Cell | None) -> Cell:
    if not stored or not _is_divided(stored) or _is_divided(seen):
        return seen
    present = set(seen.shared_cpus)
    shared = tuple(cpu for cpu in stored.shared_cpus if cpu in present)
    dedicated = tuple(cpu for cpu in stored.dedicated_cpus if cpu in present)
    used = {*shared, *dedicated}
    cores = (tuple(cpu for cpu in core if cpu in used) for core in seen.cores)
    return structs.replace(
        seen, shared_cpus=shared, dedicated_cpus=dedicated, cores=tuple(filter(None, cores))
    )


def _device(seen: Device, stored: Device | None) -> Device:
    """Keep a device's type, model and tags, unless another product has taken its place."""
    if not stored:
        return seen
    old, new = dict(stored.tags), dict(seen.tags)
    if any(old[key] != new[key] for key in old.keys() & new.keys() & {"vendor_id", "product_id"}):
        return seen
    tags = tuple(sorted((old | new).items()))
    return structs.replace(seen, type=stored.type, model=stored.model or seen.model, tags=tags)


def with_other_classes(seen: Claim, known: Instance) -> Claim:
    """Add to a reported size the classes that the instance holds, and that were not measured."""
    if not (stated := dict(seen.resources)):
        return seen
    held = next((claim for claim in known.claims if claim.node == seen.node), known.claims[-1])
    cpus = {VCPU, PCPU} if stated.keys() & {VCPU, PCPU} else set()  # Either stands for both.
    others = {name: amount for name, amount in held.resources if name not in cpus}
    return structs.replace(seen, resources=by_class(others | stated))
