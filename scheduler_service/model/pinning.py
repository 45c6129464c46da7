"""Which resource class a guest's CPUs are claimed from.

Pinned CPUs are claimed as PCPU. A host that has no PCPU inventory pins guests on its shared CPUs,
as old versions of Nova did, so there a dedicated guest *falls back* on VCPU.
"""

from msgspec import structs

from scheduler_service.model.claim import Claim, Instance
from scheduler_service.model.host import Host, Inventories
from scheduler_service.model.request import Requirements
from scheduler_service.model.values import PCPU, VCPU, Resources, by_class


def states(needs: Requirements, resource_class: str) -> bool:
    """Return whether an extra spec, such as ``resources:PCPU``, gives the amount of a class."""
    return any(
        key.startswith("resources") and key.endswith(f":{resource_class}") and value != "0"
        for key, value in needs.extra_specs or ()
    )


def preferred(resources: Resources, needs: Requirements) -> Resources:
    """Return the resources with the guest's pinned CPUs, and its emulator's, as PCPU."""
    guest = needs.hardware
    if not (guest and resources) or guest.cpu_policy == "shared" or states(needs, PCPU):
        return resources
    pinned = sum(cell.pinned_vcpus for cell in guest.cells) + guest.isolate_emulator
    return _with_cpus(resources, sum(cell.shared_vcpus for cell in guest.cells), pinned)


def fallback(resources: Resources, needs: Requirements) -> Resources | None:
    """Return what the guest claims on a host with no PCPU, or None if it may not fall back."""
    guest = needs.hardware
    if not (guest and resources) or guest.cpu_policy != "dedicated" or states(needs, PCPU):
        return None
    return _with_cpus(resources, sum(cell.pinned_vcpus for cell in guest.cells), 0)


def on_host(resources: Resources, needs: Requirements, host: Host) -> Resources:
    """Return what the guest claims on this host."""
    if not needs.hardware:
        return resources
    instead = fallback(resources, needs) if lacks_pcpu(host.inventory) else None
    return instead or preferred(resources, needs)


def as_claimed(listed: Claim, known: Instance, host: Host) -> Claim:
    """Return a claim that a file or a report lists, with its CPUs in the classes that we hold.

    Pinned CPUs may be listed as VCPU, or without the emulator's. That is not a resize.
    """
    for needs in (claim.requirements for claim in known.holdings):
        if guest := needs.hardware:
            own = sum(cell.shared_vcpus + cell.pinned_vcpus for cell in guest.cells)
            if own in (vcpus(listed.resources, each) for each in (False, guest.isolate_emulator)):
                return structs.replace(listed, resources=on_host(listed.resources, needs, host))
    return listed


def lacks_pcpu(inventory: Inventories) -> bool:
    return not any(name == PCPU and stock.total for name, stock in inventory)


def vcpus(resources: Resources, isolates_emulator: bool) -> int:
    """Count a guest's own CPUs. An amount of PCPU includes the one for an isolated emulator."""
    amounts = dict(resources)
    return amounts.get(VCPU, 0) + max(amounts.get(PCPU, 0) - isolates_emulator, 0)


def _with_cpus(resources: Resources, shared: int, pinned: int) -> Resources:
    amounts = dict(resources) | {VCPU: shared, PCPU: pinned}
    return by_class({name: amount for name, amount in amounts.items() if amount})
