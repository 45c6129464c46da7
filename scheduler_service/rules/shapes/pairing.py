"""The shape that gives each mirrored instance a secondary."""

import functools
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from scheduler_service.model.claim import Claim, Instance
from scheduler_service.model.domains import Rows
from scheduler_service.model.fleet import Fleet
from scheduler_service.model.reason import Reason
from scheduler_service.model.usage import Usage
from scheduler_service.model.values import DISK_GB, MEMORY_MB, Bools, Ints, Resources
from scheduler_service.rules.shapes.base import Constraint, Load, Shape

SECONDARY = "secondary"  # The cause and the key of a pairing, and the name of what it assigns.

Verdicts = Sequence[tuple[str, Bools]]


class PairingLoad(NamedTuple):
    """What a batch has done so far."""

    fleet: Fleet  # The fleet with the batch's claims made, on primaries and on secondaries.
    is_sound: bool = True  # Whether every instance has had room, and a secondary if it needs one.


@dataclass(frozen=True, eq=False)
class Pairing(Shape):
    """Each instance in turn gets the best secondary, whose disk and memory later ones then lack.

    A mirrored instance runs on its *primary*. Its *secondary* holds a copy of its disk, and keeps
    enough memory free to take over from any one primary. The load is a ``PairingLoad``.
    """

    fleet: Fleet
    resources: Resources
    home: Claim | None  # The confirmed claim of a moving instance.
    able: Verdicts | None  # The hosts that could run the instance. ``None`` if it is not mirrored.

    assigns = SECONDARY

    def relaxed(self, count: int) -> Sequence[Constraint]:
        return ()  # The solver optimises only the primaries.

    def verdicts(self, load: Load) -> Iterator[tuple[str, Bools]]:
        fleet = self._vacated(load)
        for name in (MEMORY_MB, DISK_GB):
            yield name, self._has_room(fleet, name)
        if self.able is not None:
            yield self.cause, ~fleet.mask(self._stranded(fleet))

    def fits(self, load: Load) -> Bools:
        return _all(self.verdicts(load))

    def eligible(self) -> Bools:
        return np.ones(len(self.fleet), np.bool_)

    def charged(self, load: Load, rows: Rows) -> PairingLoad:
        load = load or PairingLoad(self.fleet)
        for row in rows:
            load = self.charged_with(load, row, self.assign(load, row))
        return load

    def charged_with(self, load: Load, row: int, assigned: int | None) -> PairingLoad:
        return self._with(load or PairingLoad(self.fleet), row, assigned, True)

    def charged_with_all(self, load: Load, rows: Ints, assigned: Sequence[Any]) -> PairingLoad:
        usage, keys = Usage(), self.fleet.keys
        for (row, secondary), count in Counter(zip(rows.tolist(), assigned, strict=True)).items():
            other = None if secondary is None else keys[secondary]
            claim = Claim(keys[row], self.resources, secondary=other)
            usage.count(Instance("", self.home, claim), count)
        if self._at_home and len(rows):
            usage.count(self._at_home, -1)
        return PairingLoad((load.fleet if load else self.fleet).with_usage(usage))

    def rejected(self, load: Load, rows: Ints, assigned: Sequence[Any]) -> Bools:
        overfilled = np.logical_or.reduce(
            [
                load.fleet.room(name) < np.minimum(self.fleet.room(name), 0)
                for name in (MEMORY_MB, DISK_GB)
            ]
        )
        secondaries = np.array([-1 if row is None else row for row in assigned], np.int64)
        if self.able is None:
            return overfilled[rows] | (secondaries >= 0)
        return overfilled[rows] | (secondaries < 0) | (overfilled | ~_all(self.able))[secondaries]

    def given(
        self, load: PairingLoad | None, primary: int, secondary: int | None = None
    ) -> PairingLoad:
        """Return the load with a pair that a plan chose. The instance's hosts need only room."""
        own = [self.fleet.row_of[node] for node in self.home.nodes] if self.home else []
        is_valid = (
            secondary is None
            or secondary in own[:1]  # It has run the instance, so it can mirror it.
            or all(
                fits[secondary] or (secondary in own and cause not in (MEMORY_MB, DISK_GB))
                for cause, fits in self.secondaries(load, primary)
            )
        )
        return self._with(load or PairingLoad(self.fleet), primary, secondary, is_valid)

    def _with(
        self, load: PairingLoad, row: int, secondary: int | None, is_sound: bool
    ) -> PairingLoad:
        fleet = self._vacated(load)
        is_sound &= all(self._has_room(fleet, name)[row] for name in (MEMORY_MB, DISK_GB))
        is_sound &= (self.able is None) == (secondary is None)
        other = None if secondary is None else fleet.keys[secondary]
        placed = Instance("", self.home, Claim(fleet.keys[row], self.resources, secondary=other))
        return PairingLoad(
            load.fleet.with_usage(Usage.between(self._at_home, placed)),
            load.is_sound and is_sound,
        )

    def holds(self, load: Load) -> bool:
        return load.is_sound

    def without(self, load: Load, row: int) -> Any:
        return load  # An alternate then has to fit beside the choice that it stands in for.

    def lack(self, load: Load, row: int) -> Reason:
        cause = next(cause for cause, fits in self.verdicts(load) if not fits[row])
        return (
            self.complaint
            if cause == self.cause
            else Reason("kept_for_secondaries", {"resource": cause})
        )

    def secondaries(self, load: PairingLoad | None, primary: int) -> Iterator[tuple[str, Bools]]:
        """Yield, for each cause, the hosts that could mirror the instance on ``primary``."""
        fleet = self._vacated(load)
        yield from self.able or ()
        yield "primary", ~fleet.mask(fleet.rows_of_host(fleet["name"][primary]))
        yield DISK_GB, self._has_room(fleet, DISK_GB)
        yield MEMORY_MB, self._standby(fleet, primary) <= fleet.free(MEMORY_MB)

    def assign(self, load: Load, row: int) -> int | None:
        """Choose a secondary. Prefer one that has the disk, then another rack, then room."""
        if self.able is None:
            return None
        valid = _all(self.secondaries(load, row))
        if not valid.any():
            return None
        fleet = self._vacated(load)
        racks = fleet.domains("rack")
        elsewhere = ~racks.any(racks.count([row]) > 0)
        for preferred in (fleet.mask(self._home_rows(DISK_GB)), elsewhere):
            if (narrowed := valid & preferred).any():
                valid = narrowed
        return int(np.where(valid, self._appeal(fleet, row), -np.inf).argmax())

    def _appeal(self, fleet: Fleet, primary: int) -> Any:
        """Score each host as a secondary.

        Hosts that need keep no more memory free come first. Among equals, the best has the most
        disk beyond what instances of this size could use before its memory ran out.
        """
        memory, disk = (max(dict(self.resources).get(name, 0), 1) for name in (MEMORY_MB, DISK_GB))
        reserve = np.maximum(self._standby(fleet, primary), fleet.reserve)
        seats = (fleet.free(MEMORY_MB) - reserve) / memory
        spare = fleet.free(DISK_GB) / disk - seats
        return spare - 1e9 * (reserve > fleet.reserve)

    @property
    def _at_home(self) -> Instance | None:
        return Instance("", self.home) if self.home else None

    def _vacated(self, load: PairingLoad | None) -> Fleet:
        """Return the fleet without the moving instance, which must not count against itself."""
        fleet = load.fleet if load else self.fleet
        return fleet.with_usage(Usage.between(self._at_home, None)) if self.home else fleet

    def _home_rows(self, name: str) -> list[int]:
        """Return the rows where the instance holds all that it needs of a resource class."""
        if not self.home or dict(self.home.resources).get(name, 0) < self._amount(name):
            return []
        nodes = (self.home.node, self.home.secondary if name == DISK_GB else None)
        return [self.fleet.row_of[node] for node in nodes if node]

    def _amount(self, name: str) -> int:
        return dict(self.resources).get(name, 0)

    def _has_room(self, fleet: Fleet, name: str) -> Bools:
        roomy = np.maximum(fleet.room(name), 0) >= self._amount(name)
        roomy[self._home_rows(name)] = True
        return roomy

    def _standby(self, fleet: Fleet, primary: int) -> Ints:
        """Return the memory that each host would need if ``primary`` failed with this instance."""
        already = fleet.standby.by_primary.get(fleet.keys[primary], {})
        return fleet.spread(already) + self._amount(MEMORY_MB)

    def _stranded(self, fleet: Fleet) -> Rows:
        """Return the primaries that no secondary could serve. Two roomy hosts can serve all."""
        spare = fleet.free(MEMORY_MB) - self._amount(MEMORY_MB)
        hopeful = np.flatnonzero(
            _all(self.able or ()) & self._has_room(fleet, DISK_GB) & (spare >= 0)
        )
        stranded: set[int] | None = None
        for row in map(int, hopeful):
            peers = fleet.standby.by_secondary.get(fleet.keys[row], {})
            barred = {fleet.row_of[key] for key, amount in peers.items() if amount > spare[row]}
            barred.update(fleet.rows_of_host(fleet["name"][row]))
            if not (stranded := barred if stranded is None else stranded & barred):
                break
        return range(len(fleet)) if stranded is None else list(stranded)


def _all(verdicts: Iterable[tuple[str, Bools]]) -> Bools:
    return functools.reduce(np.logical_and, (fits for _, fits in verdicts))
