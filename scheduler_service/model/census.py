"""Counts the claims of each size, so that a weigher can tell which sizes are really asked for."""

from typing import NamedTuple

import msgspec

from scheduler_service.model.claim import Instance
from scheduler_service.model.hardware import HardwareRequest
from scheduler_service.model.values import Resources

MOST_SIZES = 128
_WEIGHT_BITS = 14  # Weights are scaled down to so many bits, so that sums of them stay exact.


class Size(NamedTuple):
    """All the room that one instance asks for."""

    resources: Resources
    hardware: HardwareRequest | None = None


# The commonest sizes, each with a weight. The heaviest is first.
Mix = tuple[tuple[Size, int], ...]


class Census:
    """The number of claims of each size."""

    def __init__(self) -> None:
        self._counts: dict[Size, int] = {}
        self._total = 0
        self._mix: Mix | None = None

    def copy(self) -> "Census":
        twin = Census()
        twin._counts, twin._total, twin._mix = self._counts.copy(), self._total, self._mix
        return twin

    def count(self, instance: Instance, number: int) -> None:
        for claim in instance.claims:
            size = Size(claim.resources, claim.requirements.hardware)
            before, total = self._counts.pop(size, 0), self._total
            self._total += number
            if after := before + number:
                self._counts[size] = after
            is_reweighed = self._weight(before) != self._weight(after)
            if is_reweighed or total.bit_length() != self._total.bit_length():
                self._mix = None

    def _weight(self, count: int) -> int:
        scaled = count >> max(self._total.bit_length() - _WEIGHT_BITS, 0)
        return count and 1 << max(scaled.bit_length() - 1, 0)

    def mix(self) -> Mix:
        """Return the commonest sizes. This depends on the counts alone, and not on their history.

        Each count is rounded down to a power of two, so the mix changes only now and then.
        """
        if self._mix is None:
            common = [(size, self._weight(n)) for size, n in self._counts.items() if any(size)]
            common.sort(key=lambda pair: (-pair[1], msgspec.json.encode(pair[0])))
            self._mix = tuple(common[:MOST_SIZES])
        return self._mix
