"""The NUMA cells and devices inside each host: what it reports, and the claims still in flight.

A claim is *in flight* from when it is written to Placement until its host's nova-compute has saved
it in ``compute_nodes``. It is fitted here on the host's last report, as nova-compute will fit it.
"""

import time
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from msgspec import structs
from oslo_log import log

from scheduler_service.model.hardware import Assignment, DeviceRequest, Hardware, HardwareRequest
from scheduler_service.model.host import Host
from scheduler_service.model.settings import Settings
from scheduler_service.nova.api_database import ApiDatabase
from scheduler_service.nova.cell import Whereabouts
from scheduler_service.nova.cells import Cells
from scheduler_service.nova.providers import ProviderCache
from scheduler_service.nova.wire import rows
from scheduler_service.rules import fitting

LOG = log.getLogger(__name__)

# nova-compute marks an instance as its own before it saves its report. It is given this long.
SAVING_SECONDS = 10.0


class _Report(NamedTuple):
    digest: int  # This is the hash of the columns, which are parsed only when it changes.
    hardware: Hardware | None
    saved_at: float


class Insides:
    """Knows each host's hardware and its use. Hosts are named by uuid. It is not thread-safe."""

    def __init__(
        self, api: ApiDatabase, cells: Cells, cache: ProviderCache, settings: Settings
    ) -> None:
        self._api, self._cells, self._cache = api, cells, cache
        self._pack = settings.packing_host_numa_cells_allocation_strategy
        self._reports: dict[str, _Report] = {}
        self._stale: set[str] = set()
        self._watched: dict[str, None] = {}  # These claims may be in flight. The oldest is first.
        # What this process has claimed for. During a resize, the stored spec is at first the old.
        self._expected: dict[str, HardwareRequest] = {}
        self._in_flight: dict[str, dict[str, HardwareRequest]] = {}  # By host, then by instance.
        self.in_use: dict[str, Hardware | None] = {}
        self.may_count_twice = False  # A claim was counted that may be in its host's report too.

    def expect(self, requests: Mapping[str, HardwareRequest]) -> None:
        """Note what these instances, which have just been claimed for, ask of their hosts."""
        self._expected.update(requests)
        self._cache.reallocated.update(requests)

    def refresh(self, hosts: Mapping[str, Host], left_out: Collection[str] = ()) -> None:
        """Bring ``in_use`` up to date, without the claims in flight of the instances ``left_out``.

        Instances are read before reports, so that no claim is missing from both.
        """
        cache = self._cache
        self._watched.update(dict.fromkeys(sorted(cache.reallocated)))
        cache.reallocated.clear()
        held = {uuid: [r for r in cache.held_by(uuid) if r in hosts] for uuid in self._watched}
        found = self._cells.whereabouts([uuid for uuid, roots in held.items() if roots])
        self._stale.update(self._cells.take_changed_nodes(), self._in_flight, *held.values())
        self._read_reports(hosts)
        awaited = {
            uuid: unsaved
            for uuid, roots in held.items()
            if (unsaved := [r for r in roots if self._is_awaited(hosts[r], found.get(uuid))])
        }
        requests = self._requests(awaited)
        self._in_flight, self.may_count_twice = defaultdict(dict), False
        for uuid, roots in awaited.items():
            for root in roots if uuid in requests else ():
                self._in_flight[root][uuid] = requests[uuid]
                self.may_count_twice |= uuid in found and found[uuid].arrived == hosts[root].key
        # A resize may yet store a spec that asks for hardware.
        moving = {uuid for uuid, where in found.items() if where.migration is not None}
        self._watched = {uuid: None for uuid in awaited if uuid in requests or uuid in moving}
        self._expected = {u: each for u, each in self._expected.items() if u in self._watched}
        for root in self._stale:
            if (hardware := self._replayed(root, left_out)) != self.in_use.get(root):
                self.in_use[root] = hardware
                cache.changed_trees.add(root)
        self._stale = set()

    def holds(self, root: str, instances: Sequence[str]) -> bool:
        """Return whether these claims in flight fit on a host after all the others that are."""
        hardware, requests = self._replayed(root, instances), self._in_flight.get(root, {})
        for uuid in filter(requests.__contains__, instances):
            if not (hardware := self._with(hardware or Hardware(), uuid, requests[uuid])):
                return False
        return True

    def _read_reports(self, hosts: Mapping[str, Host]) -> None:
        for row in self._cells.hardware_rows(self._stale):
            digest, old = hash(tuple(row[2:])), self._reports.get(row.uuid)
            hardware = old.hardware if old and old.digest == digest else _parsed(row, hosts)
            self._reports[row.uuid] = _Report(digest, hardware, rows.moment(row.updated_at))
        if len(self._reports) > len(nodes := self._cells.nodes()):
            for gone in self._reports.keys() - nodes.keys():
                del self._reports[gone]
                self.in_use.pop(gone, None)

    def _is_awaited(self, host: Host, where: Whereabouts | None) -> bool:
        """Return whether an instance's claim on a host may be missing from that host's report."""
        report = self._reports.get(host.uuid)
        if not (report and report.hardware):
            return False
        if where is None:  # The conductor makes an instance's row after it has been given a host.
            return True
        if host.key == where.arrived:
            since = where.claiming_since
            return since is not None and report.saved_at <= since > time.time() - SAVING_SECONDS
        if where.migration is None:
            return not (where.nodes or where.is_deleted or where.is_in_error)
        # A claim on the source is a new one only if the migration has taken over the old.
        return host.key not in where.nodes[:1] or bool(self._cache.held_by(where.migration))

    def _requests(self, uuids: Collection[str]) -> dict[str, HardwareRequest]:
        stored = self._api.request_specs(uuid for uuid in uuids if uuid not in self._expected)
        found = {uuid: request for uuid, text in stored if (request := rows.guest(text))}
        return found | self._expected

    def _replayed(self, root: str, left_out: Collection[str]) -> Hardware | None:
        hardware = self._reports[root].hardware if root in self._reports else None
        for uuid, request in self._in_flight.get(root, {}).items():
            if hardware and uuid not in left_out:
                # If the guest does not fit, nova-compute will refuse it, and it takes nothing.
                hardware = self._with(hardware, uuid, request) or hardware
        return hardware

    def _with(self, hardware: Hardware, uuid: str, request: HardwareRequest) -> Hardware | None:
        slots = [
            device.provider
            for device in hardware.devices
            if device.provider and (provider := self._cache.providers.get(device.provider))
            for _, amount in provider.allocations.get(uuid, ())
            for _ in range(amount)
        ]
        return after(hardware, _tied(hardware, request, slots) if slots else request, self._pack)


def after(hardware: Hardware, request: HardwareRequest, pack: bool) -> Hardware | None:
    """Return a host's hardware with one more guest on it, or None if the guest does not fit."""
    given = fitting.fit(hardware, request, pack)
    return fitting.consumed(hardware, given) if isinstance(given, Assignment) else None


def _tied(hardware: Hardware, request: HardwareRequest, slots: Iterable[str]) -> HardwareRequest:
    """Share out among a guest's device requests the providers on which it has claimed a device.

    Placement does not keep the mappings that say which provider was for which request.
    """
    left, devices = list(slots), []
    for wanted in request.devices:
        providers = [each for each in left if _serves(hardware, each, wanted)][: wanted.count]
        if len(providers) == wanted.count:
            wanted = structs.replace(wanted, providers=tuple(sorted(providers)))
            for each in providers:
                left.remove(each)
        devices.append(wanted)
    return structs.replace(request, devices=tuple(devices))


def _serves(hardware: Hardware, provider: str, wanted: DeviceRequest) -> bool:
    one = structs.replace(wanted, count=1, providers=(provider,))
    return bool(fitting.copies(hardware, HardwareRequest(devices=(one,)), 1))


def _parsed(row: Any, hosts: Mapping[str, Host]) -> Hardware | None:
    hardware = rows.hardware(row)
    if hardware and hardware.malformed:
        LOG.warning(
            "Host %s takes no guest that asks for NUMA cells or devices, because its row in "
            "compute_nodes cannot be read: %s",
            hosts[row.uuid].host if row.uuid in hosts else row.uuid,
            hardware.malformed,
        )
    return hardware
