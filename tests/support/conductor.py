"""Acts the part of Nova's conductor, for a shadow to listen to."""

import oslo_messaging

from scheduler_service import rpcapi
from scheduler_service.conf import loading
from tests.support import nova, servers
from tests.support.cloud import GIB


class Conductor:
    """Sends Nova's calls on a topic of its own, and reads the shadow's report on them."""

    def __init__(self, cloud, as_json, **groups):
        self.cloud, self._as_json, self._sent = cloud, as_json, 0
        scheduler = {"topic": servers.scratch_name()} | groups.pop("scheduler", {})
        self.files = cloud.config_files(scheduler=scheduler, **groups)
        self.conf = loading.load(list(map(str, self.files)))
        transport = rpcapi.open_transport(self.conf)
        cloud.callback(transport.cleanup)
        target = oslo_messaging.Target("nova", scheduler["topic"], version="4.5")
        self._client = oslo_messaging.get_rpc_client(transport, target)
        self._client.cast({}, "ping")  # This declares the exchange, as a running Nova has.

    def send(self, uuids, gib=4, **fields):
        self._sent += 1
        fields = {"flavor": nova.flavor(memory_mb=gib * GIB)} | fields
        context = {"request_id": f"req-{self._sent}", "auth_token": "secret-token"}
        arguments = {"spec_obj": nova.spec(**fields), "instance_uuids": uuids}
        self._client.cast(context, "select_destinations", **arguments)

    def manage(self, *words):
        return self._as_json(*(f"--config-file={each}" for each in self.files), *words)
