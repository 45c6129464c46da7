"""A real manager behind the real endpoints, with a clock that tests can move."""

import itertools
import time

from oslo_config import cfg
from oslo_messaging.rpc.dispatcher import ExpectedException

from scheduler_service.backends.memory import MemoryBackend
from scheduler_service.conf import loading, options
from scheduler_service.daemon.calls import Calls
from scheduler_service.daemon.rpc.endpoints import endpoints
from scheduler_service.exceptions import NoValidHost
from scheduler_service.formats import fleet_file, lists
from scheduler_service.manager import Manager
from scheduler_service.nova.notifier import Notifier

GIB = 1024
VM = {"VCPU": 1, "MEMORY_MB": 4 * GIB}
_numbers = itertools.count()


def settings(**overrides):
    conf = cfg.ConfigOpts()
    for group, members in options.list_opts():
        conf.register_opts(members, None if group == "DEFAULT" else group)
        for option in members:
            if option.dest in overrides:
                value = overrides.pop(option.dest)
                conf.set_override(option.dest, value, None if group == "DEFAULT" else group)
    assert not overrides
    return loading.settings_from(conf)


def host(name, gib=64, **fields):
    return {"host": name, "inventory": {"VCPU": 64, "MEMORY_MB": gib * GIB}, **fields}


def guest(uuid, gib=4, **fields):
    return {"uuid": uuid, "resources": {"VCPU": 1, "MEMORY_MB": gib * GIB}, **fields}


def ram(gib):
    return {"VCPU": 1, "MEMORY_MB": gib * GIB}


class Cloud:
    def __init__(self, hosts=(), aggregates=(), backend=None, seed=0, real_time=False, **overrides):
        self.now = 1_000_000.0
        backend = backend or MemoryBackend()
        self.manager = Manager(
            settings(**overrides), backend, time.time if real_time else lambda: self.now, seed
        )
        self._endpoints = endpoints(Calls(self.manager), Notifier())
        self.last_request_id = None
        if hosts or aggregates:
            self.load({"hosts": list(hosts), "aggregates": list(aggregates)})

    def load(self, document, prune=False, force=False):
        return self.manager.import_fleet(fleet_file.decode(document), prune, force)

    def call(self, method, context=None, /, **arguments):
        endpoint = next(e for e in self._endpoints if hasattr(e, method))
        try:
            return getattr(endpoint, method)(context or {}, **arguments)
        except ExpectedException as expected:
            raise expected.exc_info[1] from None

    def groups(self):
        return lists.everything(self.manager.group_page, lists.GroupQuery())

    def ask(self, uuids=1, request_id=None, dry_run=False, **request):
        """Each instance's host and alternates. ``uuids`` names the instances, or counts them."""
        if isinstance(uuids, int):
            uuids = [f"vm-{next(_numbers)}" for _ in range(uuids)]
        self.last_request_id = request_id or f"req-{next(_numbers)}"
        reply = self.call(
            "select_destinations",
            {"request_id": self.last_request_id},
            spec_obj={"resources": VM, **request},
            instance_uuids=uuids,
            return_objects=True,
            return_alternates=True,
            dry_run=dry_run,
        )
        return [[selection["host"] for selection in selections] for selections in reply]

    def place(self, uuids=1, **request):
        return [hosts[0] for hosts in self.ask(uuids, **request)]

    def refusal(self, uuids=1, **request):
        try:
            hosts = self.place(uuids, **request)
        except NoValidHost as error:
            return error
        raise AssertionError(f"placed on {hosts}")

    def allowed(self, uuids=1, **request):
        """Every host that could take one such instance. Needs ``max_attempts`` to be high."""
        try:
            return sorted(self.ask(uuids, dry_run=True, **request)[0])
        except NoValidHost:
            return []

    def explain(self):
        return self.call("explain", request_id=self.last_request_id)

    def claims(self):
        return sorted((c["instance_uuid"], c["host"], c["state"]) for c in self.manager.claims())

    def used(self, resource_class="MEMORY_MB"):
        return {h["host"]: h["resources"][resource_class]["used"] for h in self.manager.hosts()}

    def export(self):
        return self.manager.export_fleet()
