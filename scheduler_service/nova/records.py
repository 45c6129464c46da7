"""Our records of hosts and instances, made from what the cells and Placement say."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

from msgspec import structs

from scheduler_service.model.claim import NEVER, UNKNOWN_CALL, Claim, Instance
from scheduler_service.model.hardware import Assignment, Hardware
from scheduler_service.model.host import Host, Inventory
from scheduler_service.model.values import Resources, by_class, shared
from scheduler_service.nova.cell import Whereabouts
from scheduler_service.nova.providers import Provider
from scheduler_service.rules.fitting import free_slots

IMMOVABLE = Claim("", movable=False)
_IN_HOSTS_FIGURES = Assignment()  # A host's own figures count what its guests hold.


def host(node: Host, tree: Sequence[Provider], hardware: Hardware | None) -> Host:
    """Return a node with the summed inventory and all the traits of its tree of providers."""
    if hardware:
        node = structs.replace(node, hardware=hardware, pci_devices_free=free_slots(hardware))
    if not tree:
        return structs.replace(node, enabled=False, disabled_reason="it has no resource provider")
    if len(tree) == 1:
        return structs.replace(node, inventory=tree[0].inventory, traits=tree[0].traits)
    stocks: dict[str, list[Inventory]] = defaultdict(list)
    for name, inventory in (pair for provider in tree for pair in provider.inventory):
        stocks[name].append(inventory)
    return structs.replace(
        node,
        inventory=shared(by_class({name: _added(each) for name, each in stocks.items()})),
        traits=shared(tuple(sorted({trait for provider in tree for trait in provider.traits}))),
    )


def _added(inventories: Sequence[Inventory]) -> Inventory:
    total = sum(inventory.capacity for inventory in inventories)
    return inventories[0] if len(inventories) == 1 else Inventory(total, total)


def ends(held: Mapping[str, Resources], where: Whereabouts | None) -> list[str]:
    """Return the nodes that an instance is on or moving to, the source first and the target last.

    A new claim appears before the cell records the move, so a claimed node counts too. But if the
    instance is not migrating and has a claim on its own node, any other claim is a leftover.
    """
    nodes = list(dict.fromkeys(where.nodes if where else ()))
    is_settled = where and where.migration is None and any(node in held for node in nodes)
    unexplained = [] if is_settled else [node for node in held if node not in nodes]
    return nodes[:1] + unexplained + nodes[1:]


def further_names(uuid: str, count: int) -> list[str]:
    """Return names for an instance's extra records, such as ``<uuid>+1``.

    An instance's own record covers two nodes, so each further node needs a record of its own.
    """
    return [f"{uuid}+{number}" for number in range(1, count + 1)]


def consumer_of(name: str) -> str:
    """Return the uuid that a record is for, even if it has one of the ``further_names``."""
    return name.partition("+")[0]


def instances(
    uuid: str, held: Mapping[str, Resources], on: Sequence[str], template: Claim
) -> list[Instance]:
    """Return an instance's record, then an immovable record for each other node that it holds.

    For example, an evacuation leaves a claim behind on the failed host.
    """

    def claim(node: str, like: Claim, expiry: float | None = None) -> Claim:
        return Claim(
            node,
            held.get(node, ()),
            like.project_id,
            like.groups,
            like.requirements,
            like.movable,
            expiry,
            UNKNOWN_CALL if node in held else None,
            assignment=_IN_HOSTS_FIGURES if like.requirements.hardware else None,
            hints=like.hints,
            name=like.name,
        )

    if not on:
        return []
    old, new = on[0], on[-1]
    records = [
        Instance(uuid, claim(old, template), claim(new, template, NEVER) if new != old else None)
    ]
    others = [node for node in dict.fromkeys([*on, *held]) if node not in (old, new)]
    return records + [
        Instance(name, claim(node, IMMOVABLE))
        for name, node in zip(further_names(uuid, len(others)), others, strict=True)
    ]
