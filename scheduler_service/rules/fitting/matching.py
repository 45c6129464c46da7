"""Gives each guest cell a host cell of its own. The bits of an integer are a set of host cells."""

from collections.abc import Hashable, Iterator, Sequence


def unmatched(options: Sequence[int]) -> int | None:
    """Return the first guest cell that cannot be matched along with those before it, if any."""
    owners: dict[int, int] = {}
    taken = seen = 0

    def place(guest: int) -> bool:
        nonlocal taken, seen
        if spare := options[guest] & ~taken:
            owners[spare & -spare] = guest
            taken |= spare & -spare
            return True
        while untried := options[guest] & ~seen:
            cell = untried & -untried
            seen |= cell
            if place(owners[cell]):
                owners[cell] = guest
                return True
        return False

    for guest in range(len(options)):
        seen = 0
        if not place(guest):
            return guest
    return None


def matchings(
    options: Sequence[int], guests: Sequence[Hashable], hosts: Sequence[Hashable]
) -> Iterator[tuple[int, ...]]:
    """Yield the matchings in lexicographic order, as the host cell for each guest cell.

    Cells with equal labels in ``guests``, or in ``hosts``, are interchangeable. Of the matchings
    that differ only by such a swap, the first is enough.
    """
    if not options:
        yield ()
        return
    tried = set()
    for cell, label in enumerate(hosts):
        bit = 1 << cell
        if options[0] & bit and label not in tried:
            tried.add(label)
            rest = [
                allowed & (-2 * bit if guest == guests[0] else ~bit)
                for allowed, guest in zip(options[1:], guests[1:], strict=True)
            ]
            if unmatched(rest) is None:
                for others in matchings(rest, guests[1:], hosts):
                    yield cell, *others
