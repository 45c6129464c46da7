"""The servers of a Nova cloud, and our view of what they hold."""

import functools
from collections.abc import Iterator

from oslo_config import cfg

from scheduler_service.backends.base import Trouble
from scheduler_service.exceptions import InvalidConfiguration, SchedulerError
from scheduler_service.model.settings import Settings
from scheduler_service.nova.api_database import ApiDatabase
from scheduler_service.nova.cells import Cells
from scheduler_service.nova.neutron import NeutronClient
from scheduler_service.nova.placement import PlacementClient
from scheduler_service.nova.provider_api import ProviderApi
from scheduler_service.nova.provider_tables import ProviderTables
from scheduler_service.nova.providers import ProviderSource
from scheduler_service.nova.tables import ForeignDatabase
from scheduler_service.nova.view import View

_PROBE_SECONDS = 5
_NO_GROUP = "none"  # Locking this needs the same grant as any, and holds nobody up.


class Cloud:
    """Holds the connections to a cloud's databases and to Placement, and the view of them."""

    def __init__(self, conf: cfg.ConfigOpts, settings: Settings) -> None:
        if settings.servicegroup_driver != "db":
            raise InvalidConfiguration(
                "[DEFAULT] servicegroup_driver: backend = nova reads heartbeats only from db"
            )
        self.api = ApiDatabase(settings.api_database_connection, settings.tuning["api_database"])
        self.placement = PlacementClient(conf)
        # Routed networks may be switched on later, and until then [neutron] need not be valid.
        self.neutron = functools.cache(functools.partial(NeutronClient, conf))
        if settings.query_placement_for_routed_network_aggregates:
            self.neutron()
        self.cells = Cells(self.api, settings)
        url, tuning = settings.placement_database_connection, settings.tuning["placement_database"]
        self.source: ProviderSource = (
            ProviderTables(url, tuning) if url else ProviderApi(self.placement)
        )
        self.view = View(self.api, self.cells, self.source, settings)

    def check(self) -> None:
        """Raise an error unless every column that we read is there."""
        self.api.check()
        self.source.check()
        self.cells.quick_refresh()
        for cell in self.cells:
            if isinstance(cell.trouble, InvalidConfiguration):
                raise cell.trouble

    def troubles(self) -> Iterator[Trouble]:
        """Yield each failed cell, Placement if it fails now, and a lock that was not held."""
        for cell in self.cells:
            if cell.trouble:  # A disabled cell may be down on purpose, so it is no outage.
                outage = None if cell.mapping.disabled else cell.name
                yield Trouble("unreadable", cell.complaint, outage)
        try:
            self.placement.check(_PROBE_SECONDS)
        except SchedulerError as error:
            yield Trouble("placement", str(error), self.placement.name)
        if self.api.lock_trouble:
            yield Trouble("safeguard", self.api.lock_trouble)

    def missing_safeguards(self) -> Iterator[str]:
        """Try the safeguards against rivals, and yield a sentence for each that cannot be had."""
        with self.api.locked_group(_NO_GROUP):
            pass
        yield from filter(None, [self.api.lock_trouble])
        for database in (self.api, self.source, *(cell.database for cell in self.cells)):
            if isinstance(database, ForeignDatabase) and database.is_replica():
                yield (
                    f"the database {database.location} is read-only; "
                    "if it is a replica, the checks after a claim may miss a rival's"
                )

    def close(self) -> None:
        for resource in (*self.cells, self.source, self.api):
            resource.close()
