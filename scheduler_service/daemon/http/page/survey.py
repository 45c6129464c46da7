"""Sums up the fleet by zone and rack with array arithmetic, and describes only what is shown."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from scheduler_service.formats.quantities import NEARLY_FULL
from scheduler_service.model.column import Column
from scheduler_service.model.fleet import NEVER_SEEN, Fleet
from scheduler_service.model.values import Bools, Floats, Ints, by_class, fold

MOST_CLASSES = 8  # A cloud of bare metal can have hundreds.
TROUBLES = ("down", "overfull", "disabled")  # The worst is first.

View = dict[str, Any]


class Survey:
    """The state of every node. A node's *share* is the used part of its fullest resource."""

    def __init__(self, fleet: Fleet, up: Bools, by: str = "") -> None:
        """With ``by``, the shares are those of that one resource class."""
        self._fleet = fleet
        names = [name for name, _ in by_class(dict.fromkeys(fleet.resource_classes()))]
        self.by = by if by in names else ""
        self.classes = list(dict.fromkeys(filter(None, [*names[:MOST_CLASSES], self.by])))
        self._used = {name: fleet.used(name) for name in self.classes}
        self._capacity = {name: fleet.stock(name).capacity for name in self.classes}
        self._usable = up & fleet.enabled()
        self._shares = self._fullest(self._used, self._capacity, len(fleet))
        self.flags = {
            "down": ~up,
            "overfull": fleet.ledger().overfull,
            "disabled": ~fleet.enabled(),
            "nearly_full": self._shares >= NEARLY_FULL,
            "empty": fleet.instances == 0,
            "never_heard_from": up & (fleet.last_seen == NEVER_SEEN),
        }

    def _fullest(self, used: dict[str, Any], capacity: dict[str, Any], length: int) -> Floats:
        """Return the largest used share in each row, or -1 where there is no such resource."""
        shares = np.full(length, -1.0)
        for name in [self.by] if self.by else self.classes:
            has = capacity[name] > 0
            shares = np.maximum(shares, np.where(has, used[name] / capacity[name].clip(1), -1))
        return shares

    def rows(self, zone: str = "", rack: str | None = None, flag: str = "", name: str = "") -> Ints:
        """Return the nodes that match all that is given. The rack ``""`` means no rack."""
        fleet, wanted = self._fleet, np.ones(len(self._fleet), np.bool_)
        if zone:
            wanted &= fleet["zone"].among([zone])
        if rack is not None:
            wanted &= fleet["racks"].where(_is_in_rack, rack)
        if flag:
            wanted &= self.flags[flag]
        if name:
            wanted &= np.strings.find(fleet["folded_name"].derive(_as_text), fold(name)) >= 0
        return np.flatnonzero(wanted)

    def worst_first(self, rows: Ints) -> Ints:
        """Put the nodes that are down or overfull first, and then the fullest."""
        keys = (-self._shares[rows], ~self.flags["overfull"][rows], ~self.flags["down"][rows])
        return rows[np.lexsort(keys)]

    def nodes(self, rows: Iterable[int]) -> list[View]:
        fleet = self._fleet
        return [
            {
                "host": fleet["name"][row],
                "node": fleet["nodename"][row],
                "zone": fleet["zone"][row],
                "racks": fleet["racks"][row],
                "troubles": [kind for kind in TROUBLES if self.flags[kind][row]],
                "instances": int(fleet.instances[row]),
                "share": _or_none(self._shares[row]),
                "resources": {
                    name: {"used": int(self._used[name][row]), "capacity": int(capacity[row])}
                    for name, capacity in self._capacity.items()
                    if capacity[row]
                },
            }
            for row in rows
        ]

    def zones(self, rows: Ints) -> list[View]:
        """Sum up each zone of these nodes. Only the room on usable nodes counts as free."""
        column = self._fleet["zone"]
        codes, ids = np.unique(column.codes[rows], return_inverse=True)
        zones = self._summed([column.values[code] for code in codes], rows, ids)
        for name in self.classes:
            room = self._fleet.room(name).clip(0) * self._usable
            columns = (self._used[name], self._capacity[name], room)
            sums = (np.bincount(ids, each[rows]).tolist() for each in columns)
            for zone, used, capacity, free in zip(zones, *sums, strict=True):
                if capacity:
                    use = {"used": used, "capacity": capacity, "free": free}
                    zone.setdefault("resources", {})[name] = use
        return sorted(({"resources": {}} | zone for zone in zones), key=lambda zone: zone["name"])

    def racks(self, rows: Ints) -> list[View]:
        """Sum up each rack of these nodes. A node counts in all of its racks."""
        names, table = self._fleet["racks"].derive(_rack_table)
        layers, places = np.nonzero(table[:, rows] >= 0)
        in_use, ids = np.unique(table[layers, rows[places]], return_inverse=True)
        return self._summed([names[number] for number in in_use], rows[places], ids)

    def _summed(self, names: list[str], rows: Ints, ids: Ints) -> list[View]:
        """Sum up groups of nodes. ``ids`` has the number of the group for each of ``rows``."""

        def total(values: Any) -> Any:
            return np.bincount(ids, values[rows], len(names))

        used, capacity = (
            {name: total(values) for name, values in each.items()}
            for each in (self._used, self._capacity)
        )
        columns = {
            "name": names,
            "hosts": np.bincount(ids).tolist(),
            "share": map(_or_none, self._fullest(used, capacity, len(names)).tolist()),
            **{kind: total(self.flags[kind]).astype(int).tolist() for kind in TROUBLES},
        }
        return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]


def _or_none(share: float) -> float | None:
    return None if share < 0 else float(share)


def _is_in_rack(racks: tuple[str, ...], rack: str) -> bool:
    return rack in (racks or ("",))


def _as_text(column: Column[str]) -> Any:
    return np.array(column.values, np.str_)[column.codes]


def _rack_table(column: Column[tuple[str, ...]]) -> tuple[list[str], Ints]:
    """Return the racks' names, and a column for each node of its racks' numbers, padded with -1."""
    values = [racks or ("",) for racks in column.values]
    names = sorted({rack for racks in values for rack in racks}, key=lambda name: (len(name), name))
    numbers = {name: number for number, name in enumerate(names)}
    table = np.full((max(map(len, values), default=1), len(values)), -1)
    for code, racks in enumerate(values):
        table[: len(racks), code] = [numbers[rack] for rack in racks]
    return names, table[:, column.codes]
