"""The cells and devices of many hosts, as arrays."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from scheduler_service.model.hardware import Device, Hardware
from scheduler_service.model.values import Ints
from scheduler_service.rules.fitting.cells import Room, room_of
from scheduler_service.rules.fitting.search import has_uniform_pages

NO_CELL, UNKNOWN_CELL = -1, -2

Columns = dict[str, NDArray[Any]]

_HOST = ("first_cell", "cells", "sound", "uniform_pages", "knows_sockets", "cells_0_and_1")
_CELL = (*Room._fields, "total_mb", "used_mb", "page_sizes", "socket", "tunneled", "physnets")
_PAGES = ("cell", "rank", "size_kb", "total", "free")
_DEVICE = ("host", "cell", "kind", "slots", "free")


class Table:
    """Has a row for each host, each cell, each size of a cell's pages, and each free device."""

    def __init__(self) -> None:
        self.hosts, self.cells = _columns(_HOST, []), _columns(_CELL, [])
        self.pages, self.devices = _columns(_PAGES, []), _columns(_DEVICE, [])
        # The columns "physnets" and "kind" hold codes, which these give to the distinct values.
        self.physnets: dict[tuple[str, ...], int] = {}
        self.kinds: dict[Device, int] = {}

    def __len__(self) -> int:
        return len(self.hosts["cells"])

    def extended(self, states: Sequence[Hardware | None]) -> "Table":
        new = Table()
        new.physnets, new.kinds = dict(self.physnets), dict(self.kinds)
        hosts, cells, pages, devices = [], [], [], []
        row = len(self.cells["socket"])
        for host, state in enumerate(states, len(self)):
            state = state or Hardware()
            sockets = [cell.socket for cell in state.cells]
            flags = state.malformed is None, has_uniform_pages(state), None not in sockets
            hosts.append((row, len(sockets), *flags, [cell.id for cell in state.cells] == [0, 1]))
            rows: dict[int | None, int] = {None: NO_CELL}
            for cell in state.cells:
                physnets = new.physnets.setdefault(cell.physnets, len(new.physnets))
                memory = cell.memory_mb, cell.used_memory_mb, len(cell.pages)
                place = sockets.index(cell.socket), cell.tunneled, physnets
                cells.append((*room_of(state, cell), *memory, *place))
                pages += [(row, n, p.size_kb, p.total, p.free) for n, p in enumerate(cell.pages)]
                rows[cell.id], row = row, row + 1
            for each in state.devices:
                if each.free:
                    like = Device("", each.type, each.model, tags=each.tags)
                    kind = new.kinds.setdefault(like, len(new.kinds))
                    where = host, rows.get(each.cell, UNKNOWN_CELL)
                    devices.append((*where, kind, each.slots, each.free))
        new.hosts, new.cells = _appended(self.hosts, hosts), _appended(self.cells, cells)
        new.pages, new.devices = _appended(self.pages, pages), _appended(self.devices, devices)
        return new

    def per_host(self, amounts: NDArray[Any]) -> Ints:
        """Add up an amount for each cell into one for each host."""
        running = np.concatenate([[0], np.cumsum(amounts)])
        first = self.hosts["first_cell"]
        return running[first + self.hosts["cells"]] - running[first]


def _columns(names: Sequence[str], rows: Sequence[Sequence[int]]) -> Columns:
    matrix = np.array(rows, np.int64).reshape(len(rows), len(names))
    return dict(zip(names, matrix.T, strict=True))


def _appended(columns: Columns, rows: Sequence[Sequence[int]]) -> Columns:
    added = _columns(list(columns), rows)
    return {name: np.concatenate([old, added[name]]) for name, old in columns.items()}
