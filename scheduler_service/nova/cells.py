"""All the cells, as one set of compute nodes."""

from collections.abc import Collection, Iterator, Mapping
from functools import partial
from typing import Any

from msgspec import structs

from scheduler_service.model.host import Host
from scheduler_service.model.settings import Settings
from scheduler_service.model.values import fold
from scheduler_service.nova.api_database import ApiDatabase
from scheduler_service.nova.cell import Cell, Whereabouts


class Cells:
    """Keeps a ``Cell`` for each cell mapping, and merges what they have read."""

    def __init__(self, api: ApiDatabase, settings: Settings) -> None:
        self._api = api
        # As in Nova, the options in [database] serve every cell.
        self._open = partial(Cell, base_url=settings.connection, tuning=settings.tuning["database"])
        # The list is replaced, never changed, as other threads read it.
        self._cells: list[Cell] = []
        self._mapped: frozenset[str] = frozenset()
        self._nodes: tuple[Any, dict[str, Host]] = (None, {})

    def __iter__(self) -> Iterator[Cell]:
        return iter(self._cells)

    def quick_refresh(self) -> None:
        """Reload what is cheap: the list of cells, and the disabled or forced-down services."""
        known = {(cell.mapping.uuid, cell.mapping.url): cell for cell in self._cells}
        cells = []
        for mapping in self._api.cells():
            cell = known.pop((mapping.uuid, mapping.url), None) or self._open(mapping)
            cell.mapping = mapping
            cell.quick_refresh()
            cells.append(cell)
        self._cells = cells
        for cell in known.values():
            cell.close()

    def full_refresh(self) -> set[str]:
        """Reload the host mappings, the compute nodes and their heartbeats.

        Return the uuids of the nodes that report a different amount of used memory than before.
        """
        self._mapped, changed = self._api.mapped_hosts(), set()
        for cell in self._cells:
            before = cell.snapshot.memory_used
            cell.full_refresh()
            if (after := cell.snapshot.memory_used) is not before:
                changed |= {uuid for uuid, used in before.items() if after.get(uuid) != used}
        return changed

    def nodes(self) -> Mapping[str, Host]:
        """Return the nodes by uuid. The same object is returned until something changes."""
        inputs = [
            (
                self._mapped,
                c.mapping,
                c.snapshot.nodes,
                c.snapshot.heartbeats,
                c.out_of_service,
                c.trouble,
            )
            for c in self._cells
        ]
        if inputs != self._nodes[0]:
            nodes = {
                uuid: self._with_service_state(cell, node)
                for cell in self._cells
                for uuid, node in cell.snapshot.nodes.items()
            }
            self._nodes = (inputs, nodes)
        return self._nodes[1]

    def _with_service_state(self, cell: Cell, node: Host) -> Host:
        name = fold(node.host)
        disabled, reason, down = cell.out_of_service.get(name, (False, None, False))
        if name not in cell.snapshot.heartbeats:
            disabled, reason = True, "it has no compute service"
        elif name not in self._mapped:
            disabled, reason = True, "it is not mapped to its cell"
        if not (disabled or down or cell.trouble or cell.mapping.disabled):
            return node
        return structs.replace(
            node,
            enabled=not disabled,
            disabled_reason=reason if disabled else None,
            forced_down=bool(down or cell.trouble),
            cell_disabled=bool(cell.mapping.disabled),
        )

    def heartbeats(self) -> dict[str, float]:
        return {name: at for cell in self._cells for name, at in cell.snapshot.heartbeats.items()}

    def whereabouts(self, uuids: Collection[str]) -> dict[str, Whereabouts]:
        found: dict[str, Whereabouts] = {}
        for cell in self._cells:
            for uuid, where in cell.whereabouts(uuids).items():
                if uuid not in found or not where.is_deleted:  # It may have changed cells.
                    found[uuid] = where
        return found

    def servers(self) -> dict[str, Whereabouts]:
        return {uuid: where for cell in self._cells for uuid, where in cell.servers().items()}

    def take_changed_nodes(self) -> list[str]:
        return [uuid for cell in self._cells for uuid in cell.take_changed_nodes()]

    def hardware_rows(self, uuids: Collection[str]) -> Iterator[Any]:
        for cell in self._cells:
            yield from cell.hardware_rows(uuids)

    def troubles(self, only: str | None = None) -> list[str]:
        """Return a message for each cell that has failed, or ``only`` for the cell of that uuid."""
        return [c.complaint for c in self._cells if c.trouble and only in (None, c.mapping.uuid)]
