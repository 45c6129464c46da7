"""What a worker runs. Subclasses add the broker: to serve its calls, or to shadow them."""

import time

from oslo_config import cfg
from oslo_log import log

from scheduler_service import rpcapi
from scheduler_service.backends.base import Backend
from scheduler_service.conf import backends
from scheduler_service.daemon.calls import Calls
from scheduler_service.exceptions import Unavailable, printable
from scheduler_service.manager import Manager
from scheduler_service.model.claim import Instance
from scheduler_service.model.host import host_of
from scheduler_service.model.settings import Settings

LOG = log.getLogger(__name__)

_RETRY_SECONDS = 2.0


class Service:
    """A manager that is ready for calls. By itself it has no broker, so they come over HTTP."""

    is_read_only = False

    @staticmethod
    def open_backend(conf: cfg.ConfigOpts, settings: Settings) -> Backend:
        """Return the backend for this kind of service's manager."""
        return backends.configured(conf, settings)

    def __init__(self, conf: cfg.ConfigOpts, manager: Manager) -> None:
        self._manager = manager
        self.calls = Calls(manager, conf.executor_thread_pool_size, self.is_read_only)
        manager.on_lapse(self._note_lapses)
        for kind in ("placement", "move"):  # From zero, the first lapse shows as an increase.
            self.calls.metrics.lapsed(kind, 0)

    def start(self) -> None:
        """Load the fleet and start listening. Retry until the database and the broker answer."""
        while True:
            try:
                self._manager.status()  # This also caches the host columns that requests will need.
                self._listen()
                return
            except Unavailable as error:
                LOG.error("%s; trying again", error)
            except rpcapi.BROKER_ERRORS as error:
                LOG.error("the broker failed: %s; trying again", error)
            time.sleep(_RETRY_SECONDS)

    def _listen(self) -> None:
        """Start to take calls from the broker."""

    def ping(self, timeout: float) -> None:
        """Raise ``Unavailable`` if there is a broker, and calls do not get through it."""

    def stop(self) -> None:
        """Take no more calls from the broker, and finish the ones in hand."""

    def _note_lapses(self, instances: list[Instance]) -> None:
        for instance in instances:
            kind = "move" if instance.confirmed else "placement"
            self.calls.metrics.lapsed(kind)
            LOG.warning(
                "The %s of instance %s to %s has lapsed, as it was neither confirmed nor renewed",
                kind,
                printable(instance.uuid),
                printable(host_of(instance.claims[-1].node)),
            )
