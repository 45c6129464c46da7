"""The weigher that prefers the host, the cell and the device where an instance strands least."""

from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from scheduler_service.model.caches import MIB, Cache, size_of
from scheduler_service.model.census import Mix, Size
from scheduler_service.model.column import Column
from scheduler_service.model.fleet import Fleet
from scheduler_service.model.hardware import DeviceRequest, Hardware, HardwareRequest
from scheduler_service.model.stocks import Holders, stock_of
from scheduler_service.model.values import DISK_GB, MEMORY_MB, PCPU, VCPU, Floats, Ints, read_only
from scheduler_service.rules.context import RuleContext
from scheduler_service.rules.filters.hardware import in_use
from scheduler_service.rules.scores import Measure
from scheduler_service.rules.weighers import bins
from scheduler_service.rules.weighers.bins import Bins, BinTable
from scheduler_service.rules.weighers.usable import Usable

MOST_BYTES = 32 * MIB

_ORDINARY = frozenset([VCPU, PCPU, MEMORY_MB, DISK_GB])
_MOST_STAND_INS = 8
_ANY_DEVICE = HardwareRequest(devices=(DeviceRequest(),))
_FLEET_WORTH = 2**40  # What all of the fleet's capacity of any one kind is worth.
_MOST_NUMBERS = 2**19  # Hosts are worked out in groups, so that no array is much longer than this.
_BYTES_A_SIZE = 512  # What a ``Usable`` holds for each size, apart from its array of classes.


class _Answer(NamedTuple):
    """The costs for one size, with all that they were worked out from."""

    terms: tuple[Mix, tuple[str, ...], tuple[int, ...]]
    usable: Usable
    hosts: Ints  # A column for each host: its free resources, its bins' code, and its count.
    costs: Floats

    @property
    def size(self) -> int:
        mix, classes, _ = self.terms
        return self.hosts.nbytes + self.costs.nbytes + len(mix) * (_BYTES_A_SIZE + 8 * len(classes))


class _Memory(NamedTuple):
    """What is kept with a column of bins, for as long as its codes keep their meaning."""

    table: BinTable
    answers: Cache


def least_stranding(context: RuleContext) -> Measure | None:
    """Measure the usable room that each host would keep.

    A host is judged on as many of a batch's instances as it could take, so its score then stands.
    """
    fleet, own = context.fleet, Size(context.resources, context.part.requirements.hardware)
    counts = context.room_left()
    if not (any(own) and counts.any()):
        return None
    mix = _completed(context.batch.state.census().mix(), own, fleet)
    classes = tuple(sorted({name for size, _ in mix for name, _ in size.resources}))
    prices = fleet["inventory"].derive(_class_prices, classes)
    terms = mix, classes, prices + fleet["hardware"].derive(_bin_prices)
    states = in_use(fleet).mapped(bins.bins_of)
    table, answers = states.summary(_extended, None)
    hosts = np.array([*(fleet.room(name).clip(min=0) for name in classes), states.codes, counts])

    known: _Answer | None = answers.get(own)
    if known and known.terms == terms and known.hosts.shape == hosts.shape:
        usable, costs = known.usable, known.costs.copy()
        hosts = np.where(counts, hosts, known.hosts)  # A host that is ruled out keeps its answer.
        stale = np.flatnonzero((known.hosts != hosts).any(axis=0))
    else:
        usable, costs = Usable(mix, own, *terms[1:]), np.zeros(len(fleet))
        stale = np.flatnonzero(counts)
    if len(stale):
        costs[stale] = _costs(usable, table, hosts[:, stale])
    answer = _Answer(terms, usable, hosts, costs)
    growth = max(answer.size - known.size, 0) if known else answer.size + size_of(own)
    answers.keep(own, answer, growth)

    # A host that can take none has no cost of its own, and is given the worst.
    raw = -np.where(counts > 0, costs, costs[counts > 0].max())
    return Measure(read_only(raw), fleet.nodes, prefers=partial(_best, usable))


def _best(usable: Usable, outcomes: Sequence[Hardware]) -> int:
    return usable.best(list(map(bins.bins_of, outcomes)))


def _costs(usable: Usable, table: BinTable, hosts: Ints) -> Floats:
    """Work out the cost on each of these hosts, once for all that are in the same state."""
    order = np.lexsort(hosts)
    is_first = np.append(True, np.diff(hosts[:, order]).any(axis=0))
    distinct = hosts[:, order[is_first]]
    step = max(_MOST_NUMBERS // (usable.width * max(table.lengths[distinct[-2]].max(), 1)), 1)
    groups = (distinct[:, start : start + step] for start in range(0, distinct.shape[1], step))
    found = [usable.costs(each[:-2].astype(np.float64), table, *each[-2:]) for each in groups]
    costs = np.empty(len(order))
    costs[order] = np.concatenate(found)[is_first.cumsum() - 1]
    return costs


def _completed(mix: Mix, own: Size, fleet: Fleet) -> Mix:
    """Add the request's own size, and a stand-in for each special resource that no size asks for.

    A stand-in is the request with one GPU, say. It keeps room beside the GPUs until some are used.
    """
    weights = dict(mix)
    weights.setdefault(own, min(weights.values(), default=1))
    heaviest = max(weights.values())
    asked = {name for size in weights for name, _ in size.resources}
    special = fleet["inventory"].derive(_special_classes)
    for name in [name for name in special if name not in asked][:_MOST_STAND_INS]:
        weights[Size((*own.resources, (name, 1)))] = heaviest
    has_devices = fleet["hardware"].derive(_bin_prices)[bins.SLOTS]
    if has_devices and not any(size.hardware and size.hardware.devices for size in weights):
        weights[Size(own.resources, _ANY_DEVICE)] = heaviest
    return tuple(weights.items())


def _special_classes(inventory: Column[Any]) -> list[str]:
    return sorted(inventory.derive(Holders).spans.keys() - _ORDINARY)


def _class_prices(inventory: Column[Any], classes: tuple[str, ...]) -> tuple[int, ...]:
    return tuple(_price(inventory.derive(stock_of, name).capacity) for name in classes)


def _bin_prices(hardware: Column[Any]) -> tuple[int, ...]:
    return tuple(_price(hardware.integers(bins.capacity, amount)) for amount in bins.AMOUNTS)


def _price(capacities: Ints) -> int:
    """Price a unit by its scarcity. The total is rounded, so that one more host changes little."""
    total = int(capacities.sum(dtype=np.float64))
    dropped = max(total.bit_length() - 5, 0)
    return max(_FLEET_WORTH // (total >> dropped << dropped), 1) if total else 0


def _extended(memory: Any, first: int, fresh: list[Bins]) -> Any:
    table, answers = memory or _Memory(BinTable(), Cache(MOST_BYTES))
    return _Memory(table.extended(fresh), answers)
