"""Reads every server in the cloud, and compares them with the allocations in Placement.

The view starts from Placement's allocations, so it does not know a server that has none, and
cannot tell a server's allocation from one that was left behind.
"""

import time
from collections import defaultdict
from collections.abc import Callable, Collection, Mapping
from typing import NamedTuple

from scheduler_service.backends.sql.database import chunks
from scheduler_service.exceptions import Unavailable
from scheduler_service.model.claim import UNKNOWN_CALL, Instance
from scheduler_service.nova import records
from scheduler_service.nova.cell import Whereabouts
from scheduler_service.nova.cloud import Cloud

Records = Callable[[], Mapping[str, Instance]]  # This returns the latest records, by key.
Places = set[tuple[str, str]]  # Each is the uuid of a server or other consumer, and a node's key.

# Nova ends a task and corrects the allocations in two steps. This allows for the time between.
SECOND_LOOK_SECONDS = 2.0
_CLOCK_SKEW_SECONDS = 60.0


class Survey(NamedTuple):
    servers: Mapping[str, Whereabouts]  # Every server that has not been deleted.
    unscheduled: Collection[str]  # The servers that are being booted, and have no cell yet.
    leaked: Places  # Allocations that neither a server nor a migration accounts for.
    missing: Places  # Servers that have no allocation on their own node.


class Surveyor:
    """Surveys the cloud, and brings the view's records up to date with what it finds."""

    def __init__(self, cloud: Cloud) -> None:
        self._cloud = cloud
        self._surveyed_at = time.time()

    def survey(self, latest: Records, pause: float) -> Survey:
        """Whatever looks wrong is read again after ``pause`` seconds, and counts if it still is."""
        # A boot appears in Placement, then in a cell, and then loses its build request. So if they
        # are read in this order, no boot's allocation is seen without one of the other two.
        began, held = time.time(), _allocations(latest())
        unscheduled, servers = self._cloud.api.unscheduled(), self._cloud.cells.servers()
        explained = {*unscheduled, *(where.migration for where in servers.values())}
        leaked, missing = _compared(held.keys() - explained | servers.keys(), held, servers)
        if suspects := {uuid for uuid, _ in leaked | missing}:
            time.sleep(pause)
            self._read_again(suspects, servers)
            still = _compared(suspects, _allocations(latest()), servers)
            leaked, missing = leaked & still[0], missing & still[1]
        # A rebuild or a new name changes no allocation, so the view has not noticed it.
        since = self._surveyed_at - _CLOCK_SKEW_SECONDS
        changed = [uuid for uuid, where in servers.items() if where.updated_at > since]
        for some in chunks(changed):
            self._cloud.view.locate((), some)
        for trouble in self._cloud.cells.troubles():
            raise Unavailable(trouble)
        self._surveyed_at = began
        return Survey(servers, unscheduled, leaked, missing)

    def _read_again(self, uuids: Collection[str], servers: dict[str, Whereabouts]) -> None:
        for some in chunks(uuids):
            for uuid, located in self._cloud.view.locate(some, ()).items():
                servers.pop(uuid, None)
                if located.where and not located.where.is_deleted:
                    servers[uuid] = located.where


def _allocations(instances: Mapping[str, Instance]) -> dict[str, set[str]]:
    """Return the nodes on which each consumer has an allocation."""
    held: dict[str, set[str]] = defaultdict(set)
    for key, instance in instances.items():
        for claim in instance.claims:
            if claim.call == UNKNOWN_CALL:
                held[records.consumer_of(key)].add(claim.node)
    return held


def _compared(
    uuids: Collection[str], held: Mapping[str, set[str]], servers: Mapping[str, Whereabouts]
) -> tuple[Places, Places]:
    """Return the leaked and the missing allocations. A server in mid-task has neither."""
    leaked, missing = Places(), Places()
    for uuid in uuids:
        where, has = servers.get(uuid), held.get(uuid, set())
        if where is None or where.is_at_rest:
            needs = set(where.nodes if where else ())
            leaked.update((uuid, node) for node in has - needs)
            missing.update((uuid, node) for node in needs - has)
    return leaked, missing
