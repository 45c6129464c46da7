"""Which resource class a guest's CPUs are claimed from.

Pinned CPUs are claimed as PCPU. A host that has no PCPU inventory pins guests on its shared CPUs,
as old versions of Nova did, so there a dedicated guest *falls back* on VCPU.
"""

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


def as_claimed(reported: Resources, needs: Requirements, host: Host) -> Resources:
    """Return the size that a host reports in the classes that its guest's claim has.

    A host may list pinned CPUs as VCPU, or leave out the emulator's. That is not a resize.
    """
    if not (guest := needs.hardware):
        return reported
    own = sum(cell.shared_vcpus + cell.pinned_vcpus for cell in guest.cells)
    is_same = own in (vcpus(reported, False), vcpus(reported, guest.isolate_emulator))
    return on_host(reported, needs, host) if is_same else reported


def lacks_pcpu(inventory: Inventories) -> bool:
    return not any(name == PCPU and stock.total for name, stock in inventory)


def vcpus(resources: Resources, isolates_emulator: bool) -> int:
    """Count a guest's own CPUs. An amount of PCPU includes the one for an isolated emulator."""
    amounts = dict(resources)
    return amounts.get(VCPU, 0) + max(amounts.get(PCPU, 0) - isolates_emulator, 0)


def _with_cpus(resources: Resources, shared: int, pinned: int) -> Resources:
    amounts = dict(resources) | {VCPU: shared, PCPU: pinned}
    return by_class({name: amount for name, amount in amounts.items() if amount})
