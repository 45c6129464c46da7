"""Placement's HTTP API, through keystoneauth."""

from collections.abc import Sequence
from typing import Any

from scheduler_service.exceptions import SchedulerError
from scheduler_service.nova.client import ServiceClient
from scheduler_service.nova.wire.replies import PLACEMENT_VERSION

Query = Sequence[tuple[str, str]]


class Rejected(SchedulerError):
    """Placement refused a call with status 400, 404 or 409, and changed nothing."""

    def __init__(self, status: int, code: str, detail: str) -> None:
        super().__init__(f"Placement answered {status}: {detail}")
        self.status, self.code, self.detail = status, code, detail


class PlacementClient(ServiceClient):
    """Calls Placement with the ``[placement]`` options."""

    name, service_type, needed_by = "Placement", "placement", "backend = nova"

    def check(self, seconds: float | None = None) -> None:
        """Make a small call that needs both the credentials and Placement's database."""
        self._call("GET", "/resource_classes/VCPU", _asking_for(PLACEMENT_VERSION), seconds)

    def get(self, path: str, query: Query = (), version: str = PLACEMENT_VERSION) -> Any:
        return self._call("GET", path, _asking_for(version), params=list(query))

    def post(self, path: str, body: Any, more_seconds: float) -> None:
        seconds = self._seconds + more_seconds
        self._call("POST", path, _asking_for(PLACEMENT_VERSION), seconds, json=body)

    def _rejection(self, status: int, body: Any) -> Rejected | None:
        if status not in (400, 404, 409):
            return None
        [first, *_] = body["errors"]
        return Rejected(status, first.get("code", ""), " ".join(first["detail"].split()))


def _asking_for(version: str) -> dict[str, str]:
    return {"OpenStack-API-Version": f"placement {version}"}
