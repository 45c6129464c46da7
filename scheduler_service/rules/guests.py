"""Works out what a guest asks of a host's hardware, from its size and extra specs.

The rules are those of Nova's API. A request from Nova has been through that API already.
"""

import json
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any, get_args

from msgspec import structs

from scheduler_service.exceptions import InvalidConfiguration, InvalidRequest
from scheduler_service.model import cpu_sets, hardware, pinning
from scheduler_service.model.caches import memoized
from scheduler_service.model.hardware import DeviceRequest, GuestCell, HardwareRequest
from scheduler_service.model.request import Requirements
from scheduler_service.model.settings import Settings
from scheduler_service.model.values import MEMORY_MB, PCPU, VCPU, YES, Resources

ALIAS_KEY = "pci_passthrough:alias"

_PAGE_WORDS = {
    "small": hardware.SMALL_PAGES,
    "large": hardware.LARGE_PAGES,
    "any": hardware.ANY_PAGES,
}
_PAGE_SIZE = re.compile(r"([0-9]{1,9})\s*(?:([kmg])i?b?)?", re.IGNORECASE)
_NOT_OF_A_DEVICE = ("name", "numa_policy", "capability_type", "resource_class", "traits")


def described(resources: Resources, needs: Requirements, settings: Settings) -> Requirements:
    """Return the requirements with their ``hardware`` filled in, or raise ``InvalidRequest``."""
    if not (needs.extra_specs or needs.image_properties or needs.devices or needs.hardware):
        return needs
    wanted = _hardware(resources, needs, tuple(settings.pci_alias))
    return needs if wanted == needs.hardware else structs.replace(needs, hardware=wanted)


@memoized
def _hardware(
    resources: Resources, needs: Requirements, alias_option: tuple[str, ...]
) -> HardwareRequest | None:
    guest = structs.replace(_topology(resources, needs), devices=_devices(needs, alias_option))
    if limit := hardware.excess(guest):
        raise InvalidRequest(f"the guest has {limit}")
    return guest if guest.cells or guest.devices else None


def has_topology(needs: Requirements) -> bool:
    """Return whether a key that starts with ``hw`` gives the guest NUMA cells."""
    pins = any(_word(policy) in ("dedicated", "mixed") for policy in _both(needs, "hw:cpu_policy"))
    return pins or any(map(needs.feature, ("hw:numa_nodes", "hw:mem_page_size", "hw:pmem")))


def _topology(resources: Resources, needs: Requirements) -> HardwareRequest:
    amounts = dict(resources)
    if not (
        has_topology(needs) or (pinning.states(needs, PCPU) and {PCPU, MEMORY_MB} <= amounts.keys())
    ):
        return HardwareRequest()
    policy = _cpu_policy(needs, amounts)
    threads = _choice(needs, "hw:cpu_thread_policy", get_args(hardware.ThreadPolicy), "prefer")
    emulator = _choice(needs, "hw:emulator_threads_policy", ("share", "isolate")) == "isolate"
    if policy == "shared" and (threads or emulator):
        key = "hw:cpu_thread_policy" if threads else "hw:emulator_threads_policy=isolate"
        raise InvalidRequest(f"{key} needs pinned CPUs: set hw:cpu_policy to dedicated or mixed")
    count, memory = pinning.vcpus(resources, emulator), amounts.get(MEMORY_MB, 0)
    if not (count and memory):
        raise InvalidRequest("a guest with NUMA cells, pinned CPUs or pages needs CPUs and memory")
    if count > hardware.MAX_CPUS:
        raise InvalidRequest(f"the guest has more than {hardware.MAX_CPUS} CPUs")
    split = _split(needs, count, memory)
    if policy != "mixed":
        pinned = set(range(count if policy == "dedicated" else 0))
    elif pinning.states(needs, PCPU):  # Nova deals these out to the cells in turn.
        turns = sorted((rank, cpu) for cpus, _ in split for rank, cpu in enumerate(cpus[::-1]))
        pinned = {cpu for _, cpu in turns[: count - amounts.get(VCPU, 0)]}
    else:
        pinned = _masked(needs, count)
    cells = tuple(
        GuestCell(mb, len(set(cpus) - pinned), len(pinned.intersection(cpus))) for cpus, mb in split
    )
    size_kb = _page_size(needs)  # It is negative for small, large and any.
    for cell in cells:
        if size_kb and size_kb > 0 and cell.memory_mb * 1024 % size_kb:
            raise InvalidRequest(
                f"hw:mem_page_size: a cell's {cell.memory_mb} MiB is not a whole number of pages "
                f"of {size_kb} KiB"
            )
    return HardwareRequest(cells, policy, threads or "prefer", size_kb, emulator)


def _both(needs: Requirements, key: str) -> tuple[str | None, str | None]:
    """Return an extra spec, and the image property of the same meaning."""
    from_image = dict(needs.image_properties or ()).get(key.replace(":", "_"))
    return dict(needs.extra_specs or ()).get(key) or None, from_image or None


def _word(text: str | None) -> str | None:
    return text and text.strip().lower()


def _conflict(key: str, flavor: str | None, image: str | None) -> InvalidRequest:
    said = f"is {flavor}" if flavor else "is not set"
    return InvalidRequest(f"{key} {said} in the extra specs, so the image may not ask for {image}")


def _agreed(needs: Requirements, key: str, *yielding: str | None) -> str | None:
    """Return a key's value. The image's may differ only from a ``yielding`` extra spec."""
    flavor, image = map(_word, _both(needs, key))
    if image and flavor not in (None, image, *yielding):
        raise _conflict(key, flavor, image)
    return image or flavor


def _choice(needs: Requirements, key: str, words: Sequence[str], *yielding: str) -> Any:
    for value in filter(None, _both(needs, key)):
        if _word(value) not in words:
            raise InvalidRequest(f"{key}: {value[:40]} is not one of {', '.join(words)}")
    return _agreed(needs, key, *yielding)


def _cpu_policy(needs: Requirements, amounts: Mapping[str, int]) -> Any:
    key = "hw:cpu_policy"
    flavor, image = map(_word, _both(needs, key))
    is_overruled = (flavor, image) in (("dedicated", "shared"), ("dedicated", "mixed"))
    is_overruled |= (flavor, image) == ("mixed", "shared")
    policy = flavor if is_overruled else _choice(needs, key, get_args(hardware.CpuPolicy))
    if policy in ("dedicated", "mixed") and any(pinning.states(needs, n) for n in (VCPU, PCPU)):
        raise InvalidRequest(f"{key} cannot be combined with resources:VCPU or resources:PCPU")
    if needs.feature("hw:cpu_dedicated_mask") and policy != "mixed":
        raise InvalidRequest(f"hw:cpu_dedicated_mask needs {key} to be mixed")
    if pinning.states(needs, PCPU):
        return "mixed" if VCPU in amounts else "dedicated"
    return policy or "shared"


def _number(key: str, text: str) -> int:
    if not (re.fullmatch(r"\s*[0-9]{1,10}\s*", text) and int(text)):
        raise InvalidRequest(f"{key}: {text[:40]} is not a whole number above 0")
    return int(text)


def _cpus(key: str, text: str, count: int) -> hardware.Cpus:
    try:
        cpus = cpu_sets.parse(text, range(count))
    except ValueError as error:
        raise InvalidRequest(f"{key}: {error}") from None
    if cpus and cpus[-1] >= count:
        raise InvalidRequest(f"{key}: the guest's CPUs are 0 to {count - 1}, and not {cpus[-1]}")
    return cpus


def _split(needs: Requirements, count: int, memory: int) -> list[tuple[Sequence[int], int]]:
    """Return the CPUs and the memory of each of the guest's cells."""
    cells = _number("hw:numa_nodes", _agreed(needs, "hw:numa_nodes") or "1")
    if cells > hardware.MAX_CELLS:
        raise InvalidRequest(f"the guest has more than {hardware.MAX_CELLS} NUMA cells")
    keys = [f"hw:numa_{kind}.{cell}" for cell in range(cells) for kind in ("cpus", "mem")]
    given = {key: value for key in keys if (value := _agreed(needs, key))}
    if not given:
        if count % cells or memory % cells:
            raise InvalidRequest(
                f"hw:numa_nodes: {count} CPUs and {memory} MiB do not divide evenly into {cells} "
                "cells; give hw:numa_cpus.N and hw:numa_mem.N"
            )
        each = count // cells
        return [(range(n * each, (n + 1) * each), memory // cells) for n in range(cells)]
    if missing := [key for key in keys if key not in given]:
        raise InvalidRequest(f"{missing[0]} is missing: give every cell its CPUs and its memory")
    split: list[tuple[Sequence[int], int]] = [
        (_cpus(cpus, given[cpus], count), _number(mb, given[mb]))
        for cpus, mb in zip(keys[::2], keys[1::2], strict=True)
    ]
    listed = sorted(cpu for cpus, _ in split for cpu in cpus)
    if listed != list(range(count)) or not all(cpus for cpus, _ in split):
        raise InvalidRequest(
            f"hw:numa_cpus.N: each of the guest's {count} CPUs must be in exactly one cell, "
            "and each cell must have one"
        )
    if (total := sum(mb for _, mb in split)) != memory:
        raise InvalidRequest(f"hw:numa_mem.N: they add up to {total} MiB, and not {memory}")
    return split


def _masked(needs: Requirements, count: int) -> set[int]:
    """Return the CPUs that a mixed guest pins."""
    key = "hw:cpu_dedicated_mask"
    if not (mask := needs.feature(key)) and needs.enables("hw:cpu_realtime"):
        key = "hw:cpu_realtime_mask"
        mask = next(filter(None, _both(needs, key)[::-1]), None)
    if not mask:
        raise InvalidRequest("hw:cpu_policy=mixed needs hw:cpu_dedicated_mask, or real-time CPUs")
    pinned = set(_cpus(key, mask, count))
    if not 0 < len(pinned) < count:
        raise InvalidRequest(f"{key}: a mixed guest pins some of its CPUs, but not all")
    return pinned


def page_size_kb(text: str) -> int | None:
    """Read a size such as ``2MB``, ``1G`` or ``2048``, which is in KiB. None means unreadable."""
    if not (match := _PAGE_SIZE.fullmatch(text.strip())):
        return None
    size = int(match[1]) * 1024 ** "kmg".index((match[2] or "k").lower())
    return size if 0 < size < 2**31 else None


def _page_size(needs: Requirements) -> int | None:
    key = "hw:mem_page_size"
    flavor, image = _both(needs, key)
    if image and not flavor:
        raise _conflict(key, flavor, image)
    if not (text := _agreed(needs, key, "any", "large")):
        return None
    if not (size := _PAGE_WORDS.get(text) or page_size_kb(text)):
        raise InvalidRequest(f"{key}: {text[:40]} is not small, large, any, or a size such as 2MB")
    return size


def _devices(needs: Requirements, alias_option: tuple[str, ...]) -> tuple[DeviceRequest, ...]:
    devices = list(needs.devices or ())
    named = dict(needs.extra_specs or ()).get(ALIAS_KEY, "")
    if any(wanted.specs for wanted in devices):  # Nova has looked up the aliases already.
        return tuple(devices)
    for entry in filter(str.strip, named.split(",")):
        name, _, count = (part.strip() for part in entry.partition(":"))
        if name not in (known := aliases(alias_option)):
            raise InvalidRequest(f"{ALIAS_KEY}: [pci] alias defines no alias named {name[:40]}")
        policy = _choice(needs, "hw:pci_numa_affinity_policy", get_args(hardware.NumaPolicy))
        number = _number(f"{ALIAS_KEY}: the count after `{name}:`", count or "(nothing)")
        alias = known[name]
        devices.append(DeviceRequest(number, policy or alias.numa_policy, specs=alias.specs))
    return tuple(devices)


@memoized
def aliases(option: tuple[str, ...]) -> dict[str, DeviceRequest]:
    """Read ``[pci] alias``. Entries with the same name are alternatives."""
    by_name: dict[str, list[dict[str, Any]]] = defaultdict(list)
    for text in option:
        try:
            entry = json.loads(text)
        except (ValueError, RecursionError):
            entry = None
        if not (isinstance(entry, dict) and isinstance(entry.get("name"), str)):
            raise InvalidConfiguration(f"[pci] alias: {text[:80]} is not a JSON object with a name")
        if entry.setdefault("numa_policy", "legacy") not in get_args(hardware.NumaPolicy):
            raise InvalidConfiguration(f"[pci] alias: {entry['name']} has an unknown numa_policy")
        by_name[entry["name"].strip()].append(entry)
    for name, entries in by_name.items():
        if len({entry["numa_policy"] for entry in entries}) > 1:
            raise InvalidConfiguration(f"[pci] alias: the entries for {name} differ in numa_policy")
    return {
        name: DeviceRequest(1, entries[0]["numa_policy"], specs=tuple(map(_spec, entries)))
        for name, entries in by_name.items()
    }


def _spec(entry: Mapping[str, Any]) -> hardware.Spec:
    tags = {
        "dev_type" if key == "device_type" else key: str(value)
        for key, value in entry.items()
        if key not in _NOT_OF_A_DEVICE
    }
    if "live_migratable" in tags:
        tags["live_migratable"] = str(tags["live_migratable"].lower() in YES).lower()
    return tuple(sorted(tags.items()))
