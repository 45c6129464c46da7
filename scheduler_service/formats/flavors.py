"""What a flavor's extra specs and an image's properties mean for the resources claimed."""

import functools
import re
from collections import Counter, defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import os_resource_classes

from scheduler_service.formats import schema
from scheduler_service.model.request import RequestGroup, Requirements
from scheduler_service.model.values import PCPU, VCPU, Metadata, Resources, by_class

_GROUP_KEY = re.compile(r"(resources|trait)([\w-]{0,64}):(.*)")
_OLD_IMAGE_KEYS = {
    "architecture": "hw_architecture",
    "hypervisor_type": "img_hv_type",
    "hypervisor_version_requires": "img_hv_requested_version",
    "vm_mode": "hw_vm_mode",
}


@dataclass(frozen=True)
class Sizing:
    resources: Resources
    groups: tuple[RequestGroup, ...]  # The numbered ones.
    unsupported: tuple[str, ...]


def size(amounts: Mapping[str, int], needs: Requirements, place: str) -> Sizing:
    """``resources:CLASS`` replaces an amount. What numbered groups ask for is added up."""
    return _size(tuple(amounts.items()), needs, place)


@functools.lru_cache(maxsize=1024)  # A cloud has few flavors.
def _size(amounts: Resources, needs: Requirements, place: str) -> Sizing:
    groups: dict[str, Counter[str]] = {"": Counter()}
    traits: dict[tuple[str, str], list[str]] = defaultdict(list)
    for key, value in needs.extra_specs or ():
        if match := _GROUP_KEY.fullmatch(key):
            kind, suffix, name = match.groups()
            if kind == "trait":
                groups.setdefault(suffix, Counter())
                traits[suffix, value].append(name)
            elif (amount := _amount(name, value)) is not None:
                groups.setdefault(suffix, Counter())[name] = amount

    replaced = {name for group in groups.values() for name in group}
    if replaced & {VCPU, PCPU}:
        replaced |= {VCPU, PCPU}
    groups[""].update({name: amount for name, amount in amounts if name not in replaced})
    if needs.enables("hw:mem_encryption"):
        groups[""]["MEM_ENCRYPTION_CONTEXT"] = 1
    numbered = tuple(
        RequestGroup(
            suffix,
            by_class(+group),
            tuple(traits[suffix, "required"]),
            tuple(traits[suffix, "forbidden"]),
        )
        for suffix, group in groups.items()
        if suffix
    )
    total = schema.resources(sum(groups.values(), Counter()), place)
    return Sizing(total, numbered, _unsupported(needs, len(numbered)))


def _amount(name: str, value: str) -> int | None:
    """Nova passes over a class or an amount that it cannot read."""
    try:
        amount = int(value)
    except ValueError:
        return None
    known = name.startswith("CUSTOM_") or name in os_resource_classes.STANDARDS
    return amount if known and amount >= 0 else None


def _unsupported(needs: Requirements, numbered_groups: int) -> tuple[str, ...]:
    asked = {
        "numa_topology": needs.feature("hw:cpu_policy") in ("dedicated", "mixed")
        or any(map(needs.feature, ("hw:numa_nodes", "hw:mem_page_size", "hw:pmem"))),
        "pci_requests": needs.feature("pci_passthrough:alias"),
        "request_groups": numbered_groups > 1 and needs.feature("group_policy") != "none",
    }
    return tuple(name for name, needed in asked.items() if needed)


def beyond_placement(unsupported: tuple[str, ...]) -> tuple[str, ...]:
    """What still cannot be honoured when there is a Placement to ask."""
    return tuple(name for name in unsupported if name != "request_groups")


def refused_in_a_cloud(extra_specs: Mapping[str, str]) -> tuple[str, ...]:
    return beyond_placement(_unsupported(Requirements(extra_specs=tuple(extra_specs.items())), 0))


def image_properties(table: Mapping[str, Any], place: str) -> Metadata:
    """Under their present names. A boolean is spelt as Nova compares it with metadata."""
    renamed = {_OLD_IMAGE_KEYS[key]: table[key] for key in _OLD_IMAGE_KEYS.keys() & table.keys()}
    renamed |= {key: value for key, value in table.items() if key not in _OLD_IMAGE_KEYS}
    texts = {
        key: str(value) if isinstance(value, bool) else value for key, value in renamed.items()
    }
    return schema.metadata(texts, place)
