"""Disables the hosts that a plan empties, and enables only those that a maintenance disabled.

The reason that is stored with a disabled host says who disabled it, so no other record is needed.
"""

from collections.abc import Iterable

from scheduler_service.backends.migrator import HostStatus, Migrator
from scheduler_service.formats.plan_file import SavedPlan
from scheduler_service.model.values import fold

IN_MAINTENANCE = "plan run: in maintenance"


def statuses(migrator: Migrator, hosts: Iterable[str]) -> list[HostStatus]:
    known = migrator.hosts()
    return [known[key] for key in map(fold, hosts) if key in known]


def in_maintenance(hosts: Iterable[HostStatus]) -> list[str]:
    return [h.name for h in hosts if not h.is_enabled and h.disabled_reason == IN_MAINTENANCE]


def close(migrator: Migrator, plan: SavedPlan, hosts: Iterable[str]) -> list[str]:
    """Disable these hosts, and return those that were enabled. An operator's reason is kept."""
    found = statuses(migrator, hosts)
    enabled = [host.name for host in found if host.is_enabled]
    if plan.is_maintenance:
        migrator.set_enabled(enabled, False, IN_MAINTENANCE)
    else:  # No maintenance may enable these hosts again.
        migrator.set_enabled(enabled + in_maintenance(found), False, f"plan run: {plan.command}")
    return enabled


def reopen(migrator: Migrator, hosts: Iterable[str]) -> list[str]:
    """Enable those of these hosts that a maintenance disabled, and return them."""
    ours = in_maintenance(statuses(migrator, hosts))
    migrator.set_enabled(ours, True, None)
    return ours
