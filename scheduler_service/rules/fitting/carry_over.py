"""Predicts Nova's own search for cells, in which one try sways the next.

Nova tries every permutation of the host's cells, and writes into the guest's cells as it goes. So
a page size, once resolved, sticks. And it remembers each result under the guest cell's id, which
it overwrites with the host cell's id, so one guest cell can be given another's result.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from scheduler_service.rules.fitting.steps import Steps

_MOST_TRIES = 7_000  # This is enough for every permutation of 5 cells out of 8.


class Outcome(NamedTuple):
    """What one try of a guest cell on a host cell does."""

    fits: bool
    page_size_kb: int | None
    renames: bool  # The guest cell takes the host cell's id, even if it does not fit.


def walk(
    host_ids: Sequence[int],
    page_sizes: list[int | None],
    attempt: Callable[[int, int, int | None], Outcome],
    accepts: Callable[[Sequence[int]], bool],
) -> list[int] | None:
    """Return the positions of the host cells that Nova takes, and update ``page_sizes``.

    ``attempt`` is given a guest cell, a host cell and a page size. ``accepts`` is given the host
    cells of a whole permutation.
    """
    count = len(page_sizes)
    ids, chosen = list(range(count)), list(range(count))
    remembered: dict[tuple[int, int], bool] = {}
    steps = Steps(_MOST_TRIES)
    while True:
        steps.take()
        failed, changed = None, False
        for guest, cell in enumerate(chosen):
            pair = host_ids[cell], ids[guest]
            if pair not in remembered:
                outcome = attempt(guest, cell, page_sizes[guest])
                remembered[pair], page_sizes[guest] = outcome.fits, outcome.page_size_kb
                ids[guest] = host_ids[cell] if outcome.renames else ids[guest]
                changed = True
            if not remembered[pair]:
                failed = guest
                break
            changed |= ids[guest] != host_ids[cell]
            ids[guest] = host_ids[cell]
        if failed is None and accepts(chosen):
            return chosen
        # A try that changed nothing would fail again in every permutation with the same start.
        start = chosen if changed or failed is None else chosen[: failed + 1]
        if not (chosen := _after(start, count, len(host_ids))):
            return None


def _after(start: list[int], count: int, cells: int) -> list[int]:
    """Return the first permutation after those that begin with ``start``, or an empty list."""
    spare = set(range(cells)).difference(start)
    for depth in reversed(range(len(start))):
        spare.add(start[depth])
        if later := [cell for cell in spare if cell > start[depth]]:
            spare.remove(following := min(later))
            return [*start[:depth], following, *sorted(spare)][:count]
    return []
