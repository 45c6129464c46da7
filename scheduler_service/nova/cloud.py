"""The servers of a Nova cloud, and our view of what they hold."""

import functools

from oslo_config import cfg

from scheduler_service.exceptions import InvalidConfiguration
from scheduler_service.model.settings import Settings
from scheduler_service.nova.api_database import ApiDatabase
from scheduler_service.nova.cells import Cells
from scheduler_service.nova.neutron import NeutronClient
from scheduler_service.nova.placement import PlacementClient
from scheduler_service.nova.provider_api import ProviderApi
from scheduler_service.nova.provider_tables import ProviderTables
from scheduler_service.nova.providers import ProviderSource
from scheduler_service.nova.view import View


class Cloud:
    """Holds the connections to a cloud's databases and to Placement, and the view of them."""

    def __init__(self, conf: cfg.ConfigOpts, settings: Settings) -> None:
        if settings.servicegroup_driver != "db":
            raise InvalidConfiguration(
                "[DEFAULT] servicegroup_driver: backend = nova reads heartbeats only from db"
            )
        self.api = ApiDatabase(settings.api_database_connection)
        self.placement = PlacementClient(conf)
        # Routed networks may be switched on later, and until then [neutron] need not be valid.
        self.neutron = functools.cache(functools.partial(NeutronClient, conf))
        if settings.query_placement_for_routed_network_aggregates:
            self.neutron()
        self.cells = Cells(self.api, settings.connection)
        url = settings.placement_database_connection
        self.source: ProviderSource = ProviderTables(url) if url else ProviderApi(self.placement)
        self.view = View(self.api, self.cells, self.source, settings)

    def check(self) -> None:
        """Raise an error unless every column that we read is there."""
        self.api.check()
        self.source.check()
        self.cells.quick_refresh()
        for cell in self.cells:
            if isinstance(cell.trouble, InvalidConfiguration):
                raise cell.trouble

    def close(self) -> None:
        for resource in (*self.cells, self.source, self.api):
            resource.close()
