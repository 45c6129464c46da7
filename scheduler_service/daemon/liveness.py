"""Logs the hosts that go down or come back."""

import logging

import numpy as np
from oslo_log import log

from scheduler_service.model.fleet import Fleet
from scheduler_service.model.values import Bools

LOG = log.getLogger(__name__)

_HOSTS_NAMED = 10


class LivenessLog:
    """Compares each look at the fleet with the last. Many changes of one kind share a line."""

    def __init__(self) -> None:
        self._fleet, self._down = Fleet(), np.zeros(0, np.bool_)

    def observe(self, fleet: Fleet, up: Bools) -> None:
        was_down, down = self._down, ~up
        if fleet.keys is not self._fleet.keys:  # Hosts were added or removed, so the rows differ.
            keys = map(self._fleet.keys.__getitem__, np.flatnonzero(was_down).tolist())
            was_down = fleet.mask(fleet.row_of[key] for key in keys if key in fleet.row_of)
        self._fleet, self._down = fleet, down
        fallen, forced = down & ~was_down, fleet["forced_down"].where(bool)
        _log(logging.WARNING, fleet, fallen & forced, "down (forced down)")
        _log(logging.WARNING, fleet, fallen & ~forced, "down (heartbeat overdue)")
        _log(logging.INFO, fleet, up & was_down, "up again")


def _log(level: int, fleet: Fleet, changed: Bools, news: str) -> None:
    rows, names = np.flatnonzero(changed), fleet["name"]
    _, first_nodes = np.unique(names.codes[rows], return_index=True)  # A host may have many nodes.
    shown = [names[row] for row in rows[np.sort(first_nodes)[:_HOSTS_NAMED]].tolist()]
    if more := len(first_nodes) - len(shown):
        LOG.log(
            level, "%d hosts are %s: %s and %d more", len(first_nodes), news, ", ".join(shown), more
        )
    else:
        for name in shown:
            LOG.log(level, "Host %s is %s", name, news)
