"""Reads an instance's size, and the cells, CPUs and devices that it holds, from its domain."""

import math
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple
from xml.etree.ElementTree import Element

from scheduler_service.formats.libvirt_xml.devices import Cards, Share
from scheduler_service.formats.libvirt_xml.topology import HostCell
from scheduler_service.formats.schema import present
from scheduler_service.model import cpu_sets
from scheduler_service.model.values import MEMORY_MB, VCPU

_IDS = ("vendor_id", "product_id")


class _Part(NamedTuple):
    """What a guest has in one host cell."""

    cell: int
    vcpus: list[int]
    memory_mb: int


def instance(domain: Element, cells: Sequence[HostCell], cards: Cards) -> dict[str, Any]:
    """Return a domain as an instance of a fleet file.

    Its ``assignment`` is what it holds here. Its ``request`` makes a move find the like elsewhere.
    """
    count = int(next((e.get("current") or e.text or 1 for e in domain.iterfind("vcpu")), 1))
    memory_mb = math.ceil(int(domain.findtext("memory", "0")) / 1024)  # A balloon may deflate.
    shares, pins = cards.used_by(domain), _pins(domain, count, cells)
    page_kb = _page_size(domain, cells)
    homes = _homes(domain, count, pins, cells)
    if page_kb and shares and not homes:  # An assignment must then say where the pages are.
        near = [cell.id for cell in cells if cell.id == shares[0].card["numa"]] or [cells[0].id]
        homes = dict.fromkeys(range(count), near[0])
    parts = _parts(domain, homes, memory_mb, page_kb)
    assignment = {
        "cells": [_assigned(part, pins, page_kb) for part in parts],
        "devices": [{"address": each.card["address"], "slots": each.slots} for each in shares],
    }
    request = {
        "extra_specs": _extra_specs(parts, len(pins) == count, page_kb),
        "devices": _wanted(shares),
    }
    return {
        "uuid": domain.findtext("uuid"),
        "name": domain.findtext("name"),
        "resources": {VCPU: count, MEMORY_MB: memory_mb},
        **present({"request": present(request), "assignment": present(assignment)}),
    }


def _only(text: str | None) -> int | None:
    """Return the one CPU or cell that a set names, if it names only one."""
    members = cpu_sets.parse(text or "")
    return members[0] if len(members) == 1 else None


def _pins(domain: Element, count: int, cells: Sequence[HostCell]) -> dict[int, int]:
    """Map each vCPU that has a host CPU to itself to that CPU."""
    online = {cpu for cell in cells for cpu in cell.cpus}
    sharers: dict[int, list[int]] = defaultdict(list)
    for pin in domain.iterfind("cputune/vcpupin"):
        vcpu, cpu = int(pin.attrib["vcpu"]), _only(pin.get("cpuset"))
        if vcpu < count and cpu is not None and cpu in online:
            sharers[cpu].append(vcpu)
    return {vcpus[0]: cpu for cpu, vcpus in sharers.items() if len(vcpus) == 1}


def _page_size(domain: Element, cells: Sequence[HostCell]) -> int | None:
    """A guest that names no size gets the host's default, which is taken to be its smallest."""
    if (pages := domain.find("memoryBacking/hugepages")) is None or not cells:
        return None
    named = [int(page.attrib["size"]) for page in pages.iterfind("page")]
    return min(named or [size for cell in cells for size in cell.huge_pages], default=None)


def _homes(
    domain: Element, count: int, pins: Mapping[int, int], cells: Sequence[HostCell]
) -> dict[int, int]:
    """Map each vCPU to its host cell. The result is empty for a guest that is bound to none."""
    ids, homes = {cell.id for cell in cells}, dict[int, int | None]()
    for memory in domain.iterfind("numatune/memory"):
        homes |= dict.fromkeys(range(count), _only(memory.get("nodeset")))
    for node in domain.iterfind("numatune/memnode"):
        for cell in domain.iterfind(f"cpu/numa/cell[@id='{int(node.attrib['cellid'])}']"):
            homes |= dict.fromkeys(cpu_sets.parse(cell.get("cpus", "")), _only(node.get("nodeset")))
    homes |= {vcpu: cell.id for vcpu, cpu in pins.items() for cell in cells if cpu in cell.cpus}
    known = {vcpu: cell for vcpu, cell in homes.items() if cell is not None and cell in ids}
    if not known:
        return {}
    return {vcpu: known.get(vcpu, known[min(known)]) for vcpu in range(count)}


def _parts(
    domain: Element, homes: Mapping[int, int], memory_mb: int, page_kb: int | None
) -> list[_Part]:
    """Divide the memory as the guest's own cells do, or else evenly among its vCPUs."""
    weights = dict.fromkeys(homes, 1.0)
    for own in domain.iterfind("cpu/numa/cell"):
        vcpus = [vcpu for vcpu in cpu_sets.parse(own.get("cpus", "")) if vcpu in homes]
        weights |= {vcpu: int(own.attrib["memory"]) / len(vcpus) for vcpu in vcpus}
    on_cell: dict[int, list[int]] = defaultdict(list)
    for vcpu, cell in homes.items():
        on_cell[cell].append(vcpu)
    step, parts = max((page_kb or 0) // 1024, 1), list[_Part]()
    for cell, vcpus in on_cell.items():
        share = sum(weights.pop(vcpu) for vcpu in vcpus)
        share /= share + sum(weights.values())
        taken = round(memory_mb * share / step) * step if weights else memory_mb
        parts.append(_Part(cell, vcpus, taken))
        memory_mb -= taken
    return parts


def _assigned(part: _Part, pins: Mapping[int, int], page_kb: int | None) -> dict[str, Any]:
    pinned = [pins[vcpu] for vcpu in part.vcpus if vcpu in pins]
    return {
        "id": part.cell,
        "memory_mb": part.memory_mb,
        "page_size_kb": page_kb,
        "shared_vcpus": len(part.vcpus) - len(pinned),
        "pinned_cpus": cpu_sets.text(pinned),
    }


def _extra_specs(parts: Sequence[_Part], is_pinned: bool, page_kb: int | None) -> dict[str, Any]:
    specs = {
        "hw:numa_nodes": len(parts),
        "hw:cpu_policy": is_pinned and "dedicated",
        "hw:mem_page_size": page_kb,
    }
    is_even = len({(len(part.vcpus), part.memory_mb) for part in parts}) == 1
    for number, part in enumerate(() if is_even else parts):
        specs[f"hw:numa_cpus.{number}"] = cpu_sets.text(part.vcpus)
        specs[f"hw:numa_mem.{number}"] = part.memory_mb
    return present(specs)


def _wanted(shares: Sequence[Share]) -> list[dict[str, Any]]:
    """Ask for as many slots of the same products. An operator may rename a model, but not an id."""
    slots = Counter[tuple[str, ...]]()
    for card, taken in shares:
        slots[tuple(card[key].removeprefix("0x") for key in _IDS)] += taken
    return [
        {"count": count, "specs": [dict(zip(_IDS, ids, strict=True))], "numa_policy": "preferred"}
        for ids, count in slots.items()
    ]
