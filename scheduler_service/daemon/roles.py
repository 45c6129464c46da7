"""What a daemon's workers do: serve the calls, or shadow another scheduler that does."""

from typing import NamedTuple

from scheduler_service.exceptions import InvalidConfiguration
from scheduler_service.model.settings import Settings


class Role(NamedTuple):
    service: str  # This names a ``Service`` class, which only the workers import.
    workers: int | None = None  # This overrides ``[scheduler] workers``.
    may_audit: bool = True


SCHEDULER = Role("scheduler_service.daemon.rpc.service:RpcService")
WITHOUT_BROKER = Role("scheduler_service.daemon.service:Service")
# Each worker would get its own copy of every call.
SHADOW = Role("scheduler_service.daemon.shadow:ShadowService", workers=1, may_audit=False)


def chosen(settings: Settings, is_shadow: bool) -> Role:
    if not is_shadow:
        return SCHEDULER if settings.rpc else WITHOUT_BROKER
    if not settings.rpc:
        raise InvalidConfiguration("--shadow needs a broker, but [scheduler] rpc is false")
    return SHADOW
