"""Does nova-scheduler's periodic work: sending heartbeats, and mapping new hosts to cells."""

import threading
import time
import uuid
from datetime import UTC, datetime

import sqlalchemy as sa
from oslo_log import log

from scheduler_service.exceptions import SchedulerError
from scheduler_service.model.settings import Settings
from scheduler_service.nova import tables as t
from scheduler_service.nova.cloud import Cloud
from scheduler_service.nova.tables import ForeignDatabase
from scheduler_service.nova.wire import rows

LOG = log.getLogger(__name__)

# This is Nova 34's. It is used only if there is no other service to copy the version from.
_SERVICE_VERSION = 74

_s, _n = t.services.c, t.compute_nodes.c
_SCHEDULERS = (_s.binary == "nova-scheduler") & (_s.deleted == 0)


def _now() -> datetime:
    return datetime.now(UTC).replace(tzinfo=None, microsecond=0)


class Duties:
    """Keeps this scheduler in Nova's list of services, and discovers new hosts."""

    def __init__(self, cloud: Cloud, settings: Settings) -> None:
        self._cloud, self._settings = cloud, settings
        self._next_discovery = 0.0

    def run(self, stopping: threading.Event) -> None:
        if not self._settings.connection:
            LOG.warning("With no [database] connection, Nova will not list this service")
            return
        tuning = self._settings.tuning["database"]
        database = ForeignDatabase(self._settings.connection, "[database] connection", (), tuning)
        next_report, interval = 0.0, self._settings.discover_hosts_in_cells_interval
        while not stopping.is_set():
            try:
                if time.monotonic() >= next_report:
                    next_report = time.monotonic() + self._settings.report_interval
                    self._report(database)
                if interval > 0 and time.monotonic() >= self._next_discovery:
                    self._next_discovery = time.monotonic() + interval
                    if self._leads(database):
                        self._discover()
            except SchedulerError as error:
                LOG.error("%s", error)
            stopping.wait(0.5)

    def _report(self, database: ForeignDatabase) -> None:
        host, now = self._settings.host, _now()
        beat = t.services.update().where(_SCHEDULERS, _s.host == host)
        if database.write(
            beat.values(report_count=_s.report_count + 1, last_seen_up=now, updated_at=now)
        ):
            return
        # nova-scheduler would refuse to start again on a record newer than its own release.
        [[version]] = database.rows(sa.select(sa.func.max(_s.version)).where(_s.deleted == 0))
        record = {"host": host, "binary": "nova-scheduler", "topic": self._settings.topic}
        database.write(
            t.services.insert().values(
                **record,
                uuid=str(uuid.uuid4()),
                version=version or _SERVICE_VERSION,
                created_at=now,
                last_seen_up=now,
                report_count=1,
                disabled=False,
                forced_down=False,
                deleted=0,
            )
        )

    def _leads(self, database: ForeignDatabase) -> bool:
        """Return whether this is the first live scheduler by name.

        Only that one discovers hosts.
        """
        since = time.time() - self._settings.service_down_time
        live = [
            row.host
            for row in database.rows(t.services.select().where(_SCHEDULERS))
            if not row.forced_down and rows.moment(row.last_seen_up or row.created_at) >= since
        ]
        return min(live, default=None) == self._settings.host

    def _discover(self) -> None:
        unmapped = sa.select(_n.id, _n.host).where(
            _n.deleted == 0, _n.mapped == 0, _n.host.is_not(None)
        )
        for cell in self._cloud.cells:
            if cell.trouble or not cell.database:
                continue
            for number, host in cell.database.rows(unmapped):
                mapping = {"host": host, "cell_id": cell.mapping.id, "created_at": _now()}
                if self._cloud.api.write(t.host_mappings.insert().values(mapping)):
                    LOG.info("Discovered host %r in cell %s", host, cell.mapping.uuid)
                cell.database.write(
                    t.compute_nodes.update().where(_n.id == number).values(mapped=1)
                )
