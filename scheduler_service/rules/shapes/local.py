"""The base of shapes that judge each host by itself."""

from abc import abstractmethod
from collections.abc import Hashable, Sequence
from dataclasses import dataclass

from scheduler_service.model.values import Ints
from scheduler_service.rules.shapes.base import Constraint, Shape, room_under
from scheduler_service.rules.shapes.limit import Limit


@dataclass(frozen=True, eq=False)
class LocalShape(Shape):
    """A shape under which what goes on one host matters to no other. Its domains are the nodes.

    A subclass defines ``fits``, ``charged``, ``holds`` and ``room_for``, and then works with every
    driver and plan. Placing an instance must never make more room for another.
    """

    @property
    def is_local(self) -> bool:
        return True

    @abstractmethod
    def room_for(self, count: int) -> Ints:
        """Return exactly how many instances each host can take, or ``count`` if that is less."""

    def relaxed(self, count: int) -> Sequence[Constraint]:
        """Limit this demand to its own room, as if the batch had no other demand."""
        return (self._limit((self.key, self), room_under([self], count)),)

    def _limit(self, key: Hashable, room: Ints) -> Limit:
        return Limit(self.cause, key, self.domains, self.complaint, room)
