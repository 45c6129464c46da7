"""Moves a cloud's servers, and disables its hosts, through Nova's compute API.

Nova's scheduler and its own checks judge every move again. The microversion that is used has no
way to force one past them.
"""

import time
from collections.abc import Sequence
from typing import Any
from urllib.parse import quote

from msgspec import Struct, field
from oslo_config import cfg

from scheduler_service.backends.migrator import Attempt, Ending, HostStatus, Migrator
from scheduler_service.exceptions import SchedulerError
from scheduler_service.model.values import fold
from scheduler_service.nova.cell import FINISHED
from scheduler_service.nova.client import ServiceClient
from scheduler_service.planning.plan import Move

# From 2.95 on, an evacuation leaves a running server stopped.
_VERSION = {"OpenStack-API-Version": "compute 2.94"}
_ACTIONS = {"live": "os-migrateLive", "cold": "migrate", "evacuate": "evacuate"}
_TIDYING_SECONDS = 120  # A migration's record may stay open this long after the server's task.


class _Rejected(SchedulerError):
    """Nova refused a call with status 400, 404 or 409, and changed nothing."""


class _Service(Struct):
    id: str | None = None  # A service in a cell that does not answer has only its name.
    host: str = ""
    status: str = "enabled"
    state: str = "down"
    disabled_reason: str | None = None


class _Fault(Struct):
    message: str


class _Server(Struct):
    status: str
    host: str | None = field(name="OS-EXT-SRV-ATTR:host", default=None)
    task: str | None = field(name="OS-EXT-STS:task_state", default=None)
    fault: _Fault | None = None


class _Migration(Struct):
    id: int = 0
    status: str = "completed"
    migration_type: str | None = None
    dest_compute: str | None = None


class _Event(Struct):
    result: str | None = None
    details: str | None = None


class _Action(Struct):
    request_id: str
    action: str
    events: list[_Event] = []


class NovaMigrator(ServiceClient, Migrator):
    """Calls the compute API with the ``[nova]`` options."""

    name, service_type, needed_by = "Nova", "compute", "plan run"
    holds_claims, poll_seconds, settling_seconds = False, 2.0, 15.0

    def __init__(self, conf: cfg.ConfigOpts) -> None:
        super().__init__(conf)
        self._idle_since: dict[str, float] = {}  # When each attempt's server first had no task.

    def hosts(self) -> dict[str, HostStatus]:
        return {
            key: HostStatus(s.host, s.status != "disabled", s.disabled_reason, s.state == "up")
            for key, s in self._services().items()
        }

    def set_enabled(self, hosts: Sequence[str], enabled: bool, reason: str | None) -> None:
        off = {"status": "disabled", "disabled_reason": reason}
        services, change = self._services(), {"status": "enabled"} if enabled else off
        for host in hosts:
            self._call("PUT", f"/os-services/{services[fold(host)].id}", _VERSION, json=change)

    def _services(self) -> dict[str, _Service]:
        found = self._get("/os-services", "services", list[_Service], binary="nova-compute")
        return {fold(service.host): service for service in found}

    def start(self, attempt: Attempt, move: Move) -> None:
        live = {"block_migration": "auto"} if move.how == "live" else {}
        self._act(attempt, {_ACTIONS[move.how]: {"host": move.target, **live}})

    def follow(self, attempt: Attempt) -> Ending:
        # The migration is read first. If that has ended, then the server's record is final too.
        uuid = attempt.instance_uuid
        listed = self._get("/os-migrations", "migrations", list[_Migration], instance_uuid=uuid)
        migration = max(listed, key=lambda each: each.id, default=_Migration())
        try:
            server = self._get(_path(attempt), "server", _Server)
        except _Rejected as error:
            if error.kwargs["status"] != 404:
                raise
            return Ending("deleted")
        if server.status in ("DELETED", "SOFT_DELETED"):
            return Ending("deleted")
        if server.status == "UNKNOWN" and not server.host:
            return Ending("under_way", "Nova cannot reach the server's cell.")
        if server.task:
            self._idle_since.pop(attempt.job, None)
            return Ending("under_way")
        is_there = fold(server.host or "") == fold(attempt.target)
        if server.status == "VERIFY_RESIZE" and migration.status == "finished":
            if not (is_there and migration.migration_type == "migration"):
                return Ending("failed", "Somebody else has resized or migrated the server.")
            return self._confirm(attempt)
        is_open = migration.status not in FINISHED or server.status == "VERIFY_RESIZE"
        if is_open and self._seconds_idle(attempt) < _TIDYING_SECONDS:
            return Ending("under_way")
        if is_there and server.status not in ("ERROR", "VERIFY_RESIZE"):
            return Ending("moved")
        return Ending("failed", self._failure(attempt, server, migration))

    def _seconds_idle(self, attempt: Attempt) -> float:
        now = time.monotonic()
        return now - self._idle_since.setdefault(attempt.job, now)

    def _confirm(self, attempt: Attempt) -> Ending:
        """Nova may confirm a cold migration by itself just now, so one refusal is not final."""
        try:
            self._act(attempt, {"confirmResize": None})
        except _Rejected as error:
            if self._seconds_idle(attempt) > self.settling_seconds:
                return Ending("failed", f"The migration could not be confirmed. {error}")
        return Ending("under_way")

    def _failure(self, attempt: Attempt, server: _Server, migration: _Migration) -> str:
        said = f"Nova has the server on {server.host}, with the status {server.status}."
        if migration.status in ("error", "failed", "cancelled"):
            said += f' Its last migration ended as "{migration.status}".'
        cause = server.fault.message if server.fault else self._last_error(attempt)
        return f"{said} The cause was: {cause.strip().rstrip('.')}." if cause else said

    def _last_error(self, attempt: Attempt) -> str | None:
        """Return the error of the server's latest action, if that was a move."""
        path = f"{_path(attempt)}/os-instance-actions"
        for latest in self._get(path, "instanceActions", list[_Action], limit="1"):
            if latest.action in ("live-migration", "migrate", "evacuate"):
                action = self._get(f"{path}/{latest.request_id}", "instanceAction", _Action)
                return next((each.details for each in action.events if each.details), None)
        return None

    def _act(self, attempt: Attempt, action: dict[str, Any]) -> None:
        self._call("POST", f"{_path(attempt)}/action", _VERSION, json=action)

    def _get(self, path: str, name: str, kind: Any, **query: str) -> Any:
        return self._field(self._call("GET", path, _VERSION, params=query), name, kind)

    def _rejection(self, status: int, body: Any) -> _Rejected | None:
        if status not in (400, 404, 409):
            return None
        [fault] = dict(body).values()
        return _Rejected(f"Nova answered {status}: {fault['message']}", status=status)


def _path(attempt: Attempt) -> str:
    return f"/servers/{quote(attempt.instance_uuid, safe='')}"
