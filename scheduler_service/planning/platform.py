"""What the platform that runs the instances knows about them, beyond the scheduler's state."""

import math
from collections.abc import Hashable, Sequence
from typing import TYPE_CHECKING

from scheduler_service.model.findings import Findings
from scheduler_service.model.request import Part
from scheduler_service.model.state import State
from scheduler_service.rules.problem import Problem

if TYPE_CHECKING:
    from scheduler_service.planning.audit import Finding
    from scheduler_service.planning.sandbox import Sandbox


class Platform:
    """A backend gathers this before a plan or an audit, so that those need do no I/O.

    This class has nothing to add, which is right when the fleet is our own. ``nova/moves.py`` has
    the one for a Nova cloud.
    """

    # The traits that a host's own list may not show, because a shared pool can have them.
    pooled_traits: frozenset[str] = frozenset()

    def complete(self, sandbox: "Sandbox") -> None:
        """Correct a new sandbox's records by what the platform knows."""

    def findings(
        self, state: State, parts: Sequence[Part], given: Sequence[Findings]
    ) -> Sequence[Findings]:
        """Return what the rules are to be told about each part, including what is ``given``."""
        return given

    def narrowed(self, sandbox: "Sandbox", problem: Problem) -> Problem:
        """Return the problem without the moves that the platform itself would refuse."""
        return problem

    def likeness(self, state: State, key: str) -> Hashable:
        """Return a value that is equal for the instances that ``findings`` and ``narrowed`` treat
        alike."""
        return None

    def obstacle(self, key: str) -> str | None:
        """Return the cause, if the platform cannot move this instance now."""
        return None

    def moves_cold(self, key: str) -> bool:
        """Return whether this instance is stopped, or must be stopped to be moved."""
        return False

    def disturbed_at(self, state: State, key: str) -> float:
        """Return when an instance last arrived on a host or failed to move, or a later time."""
        trail = state.trails.get(key)
        times = [departure.at for departure in trail.departures] if trail else []
        return max([*times, state.instances[key].claims[0].seen_at or -math.inf])

    def faults(self, sandbox: "Sandbox") -> list["Finding"]:
        """Return what is wrong with the platform's own records."""
        return []
