"""Restarts the timers that were set while some process's clock was far ahead."""

import numpy as np
from msgspec import structs

from scheduler_service.model.state import Changes, State

FAR_AHEAD_SECONDS = 3600.0  # No ordinary difference between clocks is as large as this.


def restart(state: State, now: float, claim_ttl: float, overdue: float) -> Changes:
    """Treat each pending claim and failed build that is dated far ahead as if it were new.

    Such a heartbeat is dated ``overdue`` instead, or it would revive its host when its date came.
    """
    changes, horizon = Changes(), now + FAR_AHEAD_SECONDS
    for instance in state.expiring_after(horizon + claim_ttl):
        assert instance.pending
        pending = structs.replace(instance.pending, expires_at=now + claim_ttl)
        changes.instances[instance.key] = structs.replace(instance, pending=pending)
    for row in np.flatnonzero(state.fleet["failed_at"].numbers() > horizon).tolist():
        host = state.hosts[state.fleet.keys[row]]
        changes.hosts[host.key] = structs.replace(host, failed_at=now)
    changes.heartbeats = dict.fromkeys(state.heard_after(horizon), overdue)
    return changes
