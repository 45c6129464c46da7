"""How the room that instances hold changes, as they come and go."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field

from scheduler_service.model.claim import Instance, Mirror
from scheduler_service.model.hardware import Assignment
from scheduler_service.model.journal import INSTANCES, PENDING, Entry
from scheduler_service.model.values import DISK_GB, Resources

Amounts = Mapping[str, Mapping[str, int]]


class Usage:
    """Counts the claims and mirrors of each size that were added or, if negative, removed."""

    def __init__(self) -> None:
        # By node, size, and whether the claim is pending.
        self.primaries: dict[tuple[str, Resources, bool], int] = defaultdict(int)
        self.mirrors: dict[Mirror, int] = defaultdict(int)
        # By node. None stands for a claim that asks for hardware, and was given none.
        self.assignments: dict[tuple[str, Assignment | None], int] = defaultdict(int)

    def count(self, instance: Instance, number: int) -> None:
        if claim := instance.plain_claim:
            self.primaries[claim.node, claim.resources, claim is instance.pending] += number
            return
        for held in instance.footprint():
            self.primaries[held] += number
        for mirror in instance.mirrors():
            self.mirrors[mirror] += number
        for claim in instance.fitted():
            self.assignments[claim.node, claim.assignment] += number

    def entries(self, row_of: Mapping[str, int]) -> list[Entry]:
        """Return the changes for the journal. A node that has been removed took its use with it."""
        entries: list[Entry] = []
        for (key, resources, is_pending), number in self.primaries.items():
            if number and (row := row_of.get(key)) is not None:
                entries.append((INSTANCES, row, number))
                if is_pending:
                    entries.append((PENDING, row, number))
                for name, amount in resources:
                    entries.append((name, row, number * amount))
        for mirror, number in self.mirrors.items():
            if number and (row := row_of.get(mirror.secondary)) is not None:
                entries.append((DISK_GB, row, number * mirror.disk))
        return entries

    @classmethod
    def between(cls, before: Instance | None, after: Instance | None) -> "Usage":
        usage = cls()
        for instance, number in ((before, -1), (after, 1)):
            if instance:
                usage.count(instance, number)
        return usage


@dataclass(frozen=True)
class Standby:
    """The memory that would fail over from each primary to each secondary. Both are node keys."""

    by_secondary: Amounts = field(default_factory=dict)
    by_primary: Amounts = field(default_factory=dict)

    def plus(self, mirrors: Mapping[Mirror, int]) -> "Standby":
        changes = [(m.secondary, m.primary, m.memory * number) for m, number in mirrors.items()]
        return Standby(
            _plus(self.by_secondary, changes),
            _plus(self.by_primary, [(second, first, amount) for first, second, amount in changes]),
        )

    def reserve(self, secondary: str) -> int:
        """Return the memory that a secondary keeps free: enough for any one primary to fail."""
        return max(self.by_secondary.get(secondary, {}).values(), default=0)


def _plus(amounts: Amounts, changes: list[tuple[str, str, int]]) -> Amounts:
    touched = {first: dict(amounts.get(first, {})) for first in {first for first, *_ in changes}}
    for first, second, amount in changes:
        if total := touched[first].pop(second, 0) + amount:
            touched[first][second] = total
    return {**amounts, **touched}
