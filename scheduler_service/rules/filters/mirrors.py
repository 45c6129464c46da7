"""The rule that gives each mirrored instance a secondary. It always applies."""

import functools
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
from scheduler_service.rules.constraints import Shape
from scheduler_service.rules.context import BatchContext, RuleContext

CAUSE = "secondary"

Verdicts = Sequence[tuple[str, Bools]]


class PairingLoad(NamedTuple):
    """What a batch has done so far."""

    fleet: Fleet  # With its claims made.
    secondaries: tuple[int | None, ...] = ()  # A row for each of its instances, if mirrored.
    is_sound: bool = True


def is_needed(batch: BatchContext) -> bool:
    """Whether the batch makes or moves a mirrored instance. Then every part is under it."""
    moving = (claim for key in batch.instance_keys for claim in batch.claims_of(key))
    return any(part.mirrored for part in batch.parts) or any(c.secondary for c in moving)


def pairing(context: RuleContext, able: Verdicts | None) -> "Pairing":
    fleet = context.fleet
    if able is not None and not (hosts := fleet.domains("host")).per_row:
        # A secondary is named by its host, so only the first node of each can be one.
        able = [*able, (CAUSE, np.diff(hosts.table(np.arange(len(fleet)))[0], prepend=-1) != 0)]
    complaint = Reason("no_secondary")
    return Pairing(
        CAUSE, CAUSE, fleet.nodes, complaint, fleet, context.part.resources, context.home, able
    )


@dataclass(frozen=True, eq=False)
class Pairing(Shape):
    """Each instance in turn gets the best secondary, whose disk and memory later ones then lack.

    The load is a ``PairingLoad``.
    """

    fleet: Fleet
    resources: Resources
    home: Claim | None
    able: Verdicts | None  # The hosts that could run the instance. ``None`` if it is not mirrored.

    def verdicts(self, load: Any) -> Iterator[tuple[str, Bools]]:
        fleet = self._vacated(load)
        for name in (MEMORY_MB, DISK_GB):
            yield name, self._has_room(fleet, name)
        if self.able is not None:
            yield self.cause, ~fleet.mask(self._stranded(fleet))

    def fits(self, load: Any) -> Bools:
        return _all(self.verdicts(load))

    def eligible(self) -> Bools:
        return np.ones(len(self.fleet), np.bool_)

    def charged(self, load: Any, rows: Rows) -> Any:
        ledger = load or PairingLoad(self.fleet)
        for row in rows:
            ledger = self._with(ledger, row, self.best_secondary(ledger, row), True)
        return ledger

    def given(
        self, load: PairingLoad | None, primary: int, secondary: int | None = None
    ) -> PairingLoad:
        """The load with a pair that was chosen elsewhere. Its own hosts need only room."""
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
        self, ledger: PairingLoad, row: int, secondary: int | None, is_sound: bool
    ) -> PairingLoad:
        fleet = self._vacated(ledger)
        is_sound &= all(self._has_room(fleet, name)[row] for name in (MEMORY_MB, DISK_GB))
        is_sound &= (self.able is None) == (secondary is None)
        other = None if secondary is None else fleet.keys[secondary]
        placed = Instance("", self.home, Claim(fleet.keys[row], self.resources, secondary=other))
        return PairingLoad(
            ledger.fleet.with_usage(Usage.between(self._at_home, placed)),
            (*ledger.secondaries, secondary),
            ledger.is_sound and is_sound,
        )

    def holds(self, load: Any) -> bool:
        return load.is_sound

    def without(self, load: Any, row: int) -> Any:
        return load  # An alternate then has to fit beside the choice that it stands in for.

    def lack(self, load: Any, row: int) -> Reason:
        cause = next(cause for cause, fits in self.verdicts(load) if not fits[row])
        return (
            self.complaint
            if cause == self.cause
            else Reason("kept_for_secondaries", {"resource": cause})
        )

    def secondaries(self, load: PairingLoad | None, primary: int) -> Iterator[tuple[str, Bools]]:
        """The hosts that could mirror the instance on ``primary``, by each cause in turn."""
        fleet = self._vacated(load)
        yield from self.able or ()
        yield "primary", ~fleet.mask(fleet.rows_of_host(fleet["name"][primary]))
        yield DISK_GB, self._has_room(fleet, DISK_GB)
        yield MEMORY_MB, self._standby(fleet, primary) <= fleet.free(MEMORY_MB)

    def best_secondary(self, load: PairingLoad | None, primary: int) -> int | None:
        """One that has the disk already; else one in another rack; and then the roomiest."""
        if self.able is None:
            return None
        valid = _all(self.secondaries(load, primary))
        if not valid.any():
            return None
        fleet = self._vacated(load)
        racks = fleet.domains("rack")
        elsewhere = ~racks.any(racks.count([primary]) > 0)
        for preferred in (fleet.mask(self._home_rows(DISK_GB)), elsewhere):
            if (narrowed := valid & preferred).any():
                valid = narrowed
        return int(np.where(valid, self._appeal(fleet, primary), -np.inf).argmax())

    def _appeal(self, fleet: Fleet, primary: int) -> Any:
        """Memory that is kept free already costs nothing, and spare disk costs the least."""
        memory, disk = (max(dict(self.resources).get(name, 0), 1) for name in (MEMORY_MB, DISK_GB))
        reserve = np.maximum(self._standby(fleet, primary), fleet.reserve)
        seats = (fleet.free(MEMORY_MB) - reserve) / memory
        spare = fleet.free(DISK_GB) / disk - seats
        return spare - 1e9 * (reserve > fleet.reserve)

    @property
    def _at_home(self) -> Instance | None:
        return Instance("", self.home) if self.home else None

    def _vacated(self, load: PairingLoad | None) -> Fleet:
        """An instance never counts against itself."""
        fleet = load.fleet if load else self.fleet
        return fleet.with_usage(Usage.between(self._at_home, None)) if self.home else fleet

    def _home_rows(self, name: str) -> list[int]:
        """Where the instance holds all that it needs of a resource class."""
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
        """What each host would have to take over from ``primary``, this instance included."""
        already = fleet.standby.by_primary.get(fleet.keys[primary], {})
        return fleet.spread(already) + self._amount(MEMORY_MB)

    def _stranded(self, fleet: Fleet) -> Rows:
        """The primaries that no secondary could serve. Two roomy hosts leave none."""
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
