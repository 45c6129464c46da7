"""Opens the backend that the configuration names. Each is imported only if it is used."""

from typing import TYPE_CHECKING

from oslo_config import cfg

from scheduler_service.backends.base import Backend
from scheduler_service.model.settings import Settings

if TYPE_CHECKING:
    from scheduler_service.backends.sql.backend import SqlBackend


def own_database(settings: Settings) -> "SqlBackend":
    from scheduler_service.backends.sql.backend import SqlBackend

    if settings.backend == "nova":
        return SqlBackend(settings.state_connection, "[scheduler] state_connection")
    return SqlBackend(settings.connection)


def configured(conf: cfg.ConfigOpts, settings: Settings) -> Backend:
    if settings.backend != "nova":
        return own_database(settings)
    from scheduler_service.nova.backend import NovaBackend

    return NovaBackend(conf, settings, own_database(settings))
