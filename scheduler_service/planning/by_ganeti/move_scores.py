"""Computes at once the cluster score after each move that some instances could make."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any, Literal

import numpy as np

from scheduler_service.model.values import Floats, Ints
from scheduler_service.planning.by_ganeti.balance import Balance, NodeUsage
from scheduler_service.planning.by_ganeti.score import Shift

# A place is an instance's present primary, its present secondary, or any other host.
Place = Literal["primary", "secondary", "other"]
Kind = tuple[Place, Place | None]  # Where the primary and the secondary end up.

PLAIN: Sequence[Kind] = [("other", None)]
MIRRORED: Sequence[Kind] = [
    ("secondary", "primary"),
    ("primary", "other"),
    ("other", "secondary"),
    ("secondary", "other"),
    ("other", "primary"),
]


class MoveScores:
    """Scores moves in arrays that have a row for each instance and a column for each other host.

    Either all of the instances are mirrored, or none is.
    """

    def __init__(
        self, balance: Balance, own: NodeUsage, primaries: Ints, secondaries: Ints
    ) -> None:
        self._balance, self._fleet = balance, balance.fleet
        self._own = NodeUsage(*(each[:, None] for each in own))
        self._homes: dict[Place, Ints] = {"primary": primaries[:, None]}
        if secondaries[0] >= 0:
            self._homes["secondary"] = secondaries[:, None]
        self.kinds = MIRRORED if "secondary" in self._homes else PLAIN
        self.rows: dict[Place, Ints] = {**self._homes, "other": np.arange(len(self._fleet))[None]}
        self._known: dict[tuple[Place, Place | None], tuple[Shift, Any]] = {}

    def without(self) -> Floats:
        """Return the score if each instance were removed, leaving failover reserves unchanged."""
        balance = self._balance
        shifts = [
            balance.score.shift(
                rows,
                balance.components(rows, self._usage_without(place), self._fleet.reserve[rows]),
            )
            for place, rows in self._homes.items()
        ]
        return balance.score.after(*shifts)[:, 0]

    def scores(self, kind: Kind, surplus: Ints) -> Floats:
        """Return the score after each move of this kind, or infinity where there is no room.

        ``surplus`` counts each instance's groups that have too many members on its host.
        """
        primary, secondary = kind
        balance, home = self._balance, self._homes["primary"]
        shifts, fits = [], np.True_
        for place in {*self._homes, *filter(None, kind)}:
            # A node's role is given by the primary that it serves: itself, another node, or none.
            shift, has_room = self._node(place, primary if place in kind else None)
            shifts.append(shift)
            fits = fits & has_room
        counts = {"exclusion": balance.surplus[home] - surplus[:, None] * (primary != "primary")}
        if secondary:
            shared = self._fleet.domains("rack").shared
            change = shared(self.rows[primary], self.rows[secondary]) - shared(
                *self._homes.values()
            )
            counts["location"] = balance.shared_racks[home] + change
        shifts.append(balance.score.shift(home, counts))
        for rows in self._homes.values() if "other" in kind else ():
            fits = fits & (self.rows["other"] != rows)
        return np.where(fits, balance.score.after(*shifts), np.inf)

    def _usage_without(self, place: Place) -> NodeUsage:
        own = {"primary": self._own, "secondary": self._own.as_secondary()}.get(place, NodeUsage())
        rows = self.rows[place]
        return NodeUsage(
            *(all_[rows] - its for all_, its in zip(self._balance.load, own, strict=True))
        )

    def _node(self, place: Place, serves: Place | None) -> tuple[Shift, Any]:
        if (place, serves) not in self._known:
            self._known[place, serves] = self._work_out(place, serves)
        return self._known[place, serves]

    def _work_out(self, place: Place, serves: Place | None) -> tuple[Shift, Any]:
        balance, rows, load = self._balance, self.rows[place], self._usage_without(place)
        reserve = self._lowered_reserve if place == "secondary" else self._fleet.reserve[rows]
        has_room: Any = True
        if serves:
            own = self._own if serves == place else self._own.as_secondary()
            load = NodeUsage(*(there + its for there, its in zip(load, own, strict=True)))
            if serves != place:
                reserve = np.maximum(reserve, self._standby(place, serves) + self._own.memory)
            if not serves == place == "primary":
                has_room = balance.has_room(rows, load, reserve)
                has_room &= balance.online[rows] | (serves != place != "other")
        return balance.score.shift(rows, balance.components(rows, load, reserve)), has_room

    def _standby(self, secondary: Place, primary: Place) -> Ints:
        if secondary == "other":
            return self._tables[primary][1]
        table = self._tables[secondary][0]
        return table if primary == "other" else np.take_along_axis(table, self.rows[primary], 1)

    @cached_property
    def _lowered_reserve(self) -> Ints:
        own = self._own.memory * (self.rows["other"] == self.rows["primary"])
        return (self._tables["secondary"][0] - own).max(axis=1, keepdims=True)

    @cached_property
    def _tables(self) -> dict[Place, Ints]:
        """Return two tables of failover memory for each of the instances' present places.

        The first holds what would fail over to that node from each host, and the second what would
        fail over from that node to each host.
        """
        fleet, standby = self._fleet, self._fleet.standby
        rows = np.unique(np.concatenate(list(self._homes.values())))
        tables = np.array(
            [
                [fleet.spread(amounts.get(fleet.keys[row], {})) for row in rows.tolist()]
                for amounts in (standby.by_secondary, standby.by_primary)
            ]
        )
        return {p: tables[:, np.searchsorted(rows, home[:, 0])] for p, home in self._homes.items()}
