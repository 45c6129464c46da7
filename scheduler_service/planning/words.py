"""Numbers and names as a plan's sentences give them."""

from collections.abc import Mapping, Sequence

from scheduler_service.model.values import DISK_GB, MEMORY_MB

_MOST_NAMED = 4


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


def size(megabytes: float) -> str:
    """Return an amount such as 1536 in the largest unit that suits it, as in ``1.5 GiB``."""
    power = (megabytes >= 2**10) + (megabytes >= 2**20)
    return f"{round(megabytes / 1024**power, 1):,g} {('MiB', 'GiB', 'TiB')[power]}"


def resources(amounts: Mapping[str, int]) -> str:
    """Describe a size, as in ``4 VCPU, 16 GiB RAM, 80 GiB disk``."""
    in_bytes = {MEMORY_MB: (1, "RAM"), DISK_GB: (1024, "disk")}
    return ", ".join(
        f"{size(n * in_bytes[name][0])} {in_bytes[name][1]}" if name in in_bytes else f"{n} {name}"
        for name, n in amounts.items()
    )


def listed(items: Sequence[str]) -> str:
    return " and ".join(filter(None, [", ".join(items[:-1]), *items[-1:]]))


def hosts(names: Sequence[str]) -> str:
    """Name a few hosts, or count many."""
    return listed(names) if 0 < len(names) <= _MOST_NAMED else counted(len(names), "host")
