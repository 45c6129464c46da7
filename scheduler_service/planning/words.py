"""Numbers and names as a plan's sentences give them."""

from collections.abc import Sequence

_MOST_NAMED = 4


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


def size(megabytes: float) -> str:
    """Return an amount such as 1536 in the largest unit that suits it, as in ``1.5 GiB``."""
    power = (megabytes >= 2**10) + (megabytes >= 2**20)
    return f"{round(megabytes / 1024**power, 1):,g} {('MiB', 'GiB', 'TiB')[power]}"


def joined(items: Sequence[str]) -> str:
    """Join the items as English does, as in "a, b and c"."""
    return " and ".join(filter(None, [", ".join(items[:-1]), *items[-1:]]))


def hosts(names: Sequence[str]) -> str:
    """Name a few hosts, or count many."""
    return joined(names) if 0 < len(names) <= _MOST_NAMED else counted(len(names), "host")
