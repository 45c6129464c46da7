"""What a flavor's extra specs and an image's properties mean for the resources claimed."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import os_resource_classes

from scheduler_service.exceptions import InvalidRequest
from scheduler_service.formats import schema
from scheduler_service.model import sizes
from scheduler_service.model.caches import memoized
from scheduler_service.model.request import RequestGroup, Requirements
from scheduler_service.model.settings import Settings
from scheduler_service.model.values import PCPU, VCPU, Metadata, Resources, by_class

_GROUP_KEY = re.compile(r"(resources|trait)([\w-]{0,64}):(.*)")
_TOO_LARGE = ": the extra specs, image properties and traits of one instance take"
_OLD_IMAGE_KEYS = {
    "architecture": "hw_architecture",
    "hypervisor_type": "img_hv_type",
    "hypervisor_version_requires": "img_hv_requested_version",
    "vm_mode": "hw_vm_mode",
}


@dataclass(frozen=True)
class Sizing:
    """What one instance claims, and the features that it needs but that we do not support."""

    resources: Resources
    groups: tuple[RequestGroup, ...]  # Only the numbered groups, as in ``resources1:VGPU``.
    unsupported: tuple[str, ...]


def size(amounts: Mapping[str, int], needs: Requirements, place: str) -> Sizing:
    """Apply the extra specs and image properties to a flavor's amounts.

    An extra spec such as ``resources:VCPU=4`` replaces the flavor's amount of that class. The
    amounts of numbered groups, such as ``resources1:VGPU=1``, are added to the total.
    """
    try:
        return _size(tuple(amounts.items()), needs)
    except InvalidRequest as error:
        raise InvalidRequest(f"{place}{error}") from None


@memoized  # A cloud has few flavors.
def _size(amounts: Resources, needs: Requirements) -> Sizing:
    sizes.check(sizes.json_size(needs), sizes.MAX_REQUIREMENTS, _TOO_LARGE)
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
    labels = map(str.strip, dict(needs.extra_specs or ()).get("hw:pmem", "").split(","))
    for label, count in Counter(filter(None, labels)).items():
        groups[""][os_resource_classes.normalize_name(f"PMEM_NAMESPACE_{label}")] = count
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
    total = schema.resources(sum(groups.values(), Counter()), "")
    return Sizing(total, numbered, _unsupported(needs, len(numbered)))


def _amount(name: str, value: str) -> int | None:
    """Return an extra spec's amount, or ``None`` for a bad amount or class, which Nova skips."""
    try:
        amount = int(value)
    except ValueError:
        return None
    known = name.startswith("CUSTOM_") or name in os_resource_classes.STANDARDS
    return amount if known and amount >= 0 else None


def _unsupported(needs: Requirements, numbered_groups: int) -> tuple[str, ...]:
    asked = {
        "request_groups": numbered_groups > 1 and needs.feature("group_policy") != "none",
    }
    return tuple(name for name, needed in asked.items() if needed)


def unsupported_under(settings: Settings, features: Iterable[str]) -> tuple[str, ...]:
    """Return the features that this backend cannot give. Only Placement can fit request groups."""
    return tuple(
        name for name in features if (name, settings.backend) != ("request_groups", "nova")
    )


def image_properties(table: Mapping[str, Any], place: str) -> Metadata:
    """Return an image's properties, with old names such as ``architecture`` brought up to date.

    A boolean becomes ``True`` or ``False``, the text that Nova compares with aggregate metadata.
    """
    renamed = {_OLD_IMAGE_KEYS[key]: table[key] for key in _OLD_IMAGE_KEYS.keys() & table.keys()}
    renamed |= {key: value for key, value in table.items() if key not in _OLD_IMAGE_KEYS}
    texts = {
        key: str(value) if isinstance(value, bool) else value for key, value in renamed.items()
    }
    return schema.metadata(texts, place)
