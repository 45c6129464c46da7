"""The ``demo`` command: the whole service in one process, on a transport that needs no broker."""

import dataclasses
from argparse import Namespace
from collections.abc import Iterator
from contextlib import closing, suppress
from typing import Any

from oslo_config import cfg
from oslo_context.context import generate_request_id

from scheduler_service.backends.memory import MemoryBackend
from scheduler_service.cmd.display import decisions, fleet
from scheduler_service.cmd.result import Result
from scheduler_service.cmd.session import Session
from scheduler_service.conf import loading
from scheduler_service.daemon.rpc.service import RpcService
from scheduler_service.exceptions import NoValidHost
from scheduler_service.formats import fleet_file
from scheduler_service.manager import Manager
from scheduler_service.rpcapi import SchedulerAPI

_VM = {"VCPU": 4, "MEMORY_MB": 16384, "DISK_GB": 80}
_ONE_RACK = {"id": "cache", "policy": "affinity", "scope": "rack"}

# Each step has a title, a driver and a request.
_STEPS: list[tuple[str, str, dict[str, Any]]] = [
    ("Three VMs, on random hosts that have room", "chance", {"resources": _VM, "num_instances": 3}),
    ("One VM, on the host that scores best", "filter", {"resources": _VM}),
    (
        "A rack rule: three VMs, no two in one rack",
        "filter",
        {
            "resources": _VM,
            "num_instances": 3,
            "group": {"id": "web", "policy": "anti-affinity", "scope": "rack"},
        },
    ),
    (
        "Five large VMs in one rack. One at a time, they start in a rack that is too small",
        "filter",
        {"resources": {"VCPU": 8, "MEMORY_MB": 49152}, "num_instances": 5, "group": _ONE_RACK},
    ),
    (
        "The same five, optimised as a batch",
        "solver",
        {"resources": {"VCPU": 8, "MEMORY_MB": 49152}, "num_instances": 5, "group": _ONE_RACK},
    ),
    (
        "A VM that fits nowhere, and why",
        "filter",
        {"resources": {"VCPU": 8, "MEMORY_MB": 131072}, "availability_zone": "west"},
    ),
]


def _fleet() -> dict[str, Any]:
    memory_gib = {"a": [192, 32, 32], "b": [128, 128, 128], "c": [64, 96, 256]}
    hosts = [
        {
            "host": f"{rack}{number}",
            "racks": [f"rack-{rack}"],
            "availability_zone": "west" if rack == "c" else "east",
            "enabled": gib < 256,
            "inventory": {"VCPU": 32, "MEMORY_MB": gib * 1024, "DISK_GB": 2000},
        }
        for rack, sizes in memory_gib.items()
        for number, gib in enumerate(sizes, 1)
    ]
    return {"hosts": hosts}


def demo(session: Session, arguments: Namespace) -> Result:
    """Run the whole service in this process on a made-up fleet, with each driver."""
    conf = loading.defaults()
    conf.set_override("transport_url", "kombu+memory:////")
    hosts = _manager(conf, "filter").hosts()
    steps = [{"title": title, **_call(conf, driver, request)} for title, driver, request in _STEPS]
    return Result({"hosts": hosts, "steps": steps}, lambda: _lines(hosts, steps))


def _manager(conf: cfg.ConfigOpts, driver: str) -> Manager:
    settings = dataclasses.replace(loading.settings_from(conf), driver=driver)
    manager = Manager(settings, MemoryBackend())
    manager.import_fleet(fleet_file.decode(_fleet()))
    return manager


def _call(conf: cfg.ConfigOpts, driver: str, request: dict[str, Any]) -> dict[str, Any]:
    context = {"request_id": generate_request_id()}
    service = RpcService(conf, _manager(conf, driver))
    service.start()
    try:
        with closing(SchedulerAPI(conf=conf)) as api:
            with suppress(NoValidHost):
                api.select_destinations(context, request)
            return api.explain(context, context["request_id"])
    finally:
        service.stop()


def _lines(hosts: list[dict[str, Any]], steps: list[dict[str, Any]]) -> Iterator[str]:
    yield "Each step calls a service over RPC, on a fresh copy of this fleet."
    yield ""
    yield from fleet.hosts(hosts)
    for step in steps:
        yield ""
        yield f"== {step['title']} ({step['driver']} driver)"
        yield ""
        yield from decisions.selection(step)
        if step["request"]["num_instances"] == 1:
            yield from decisions.reasons(step)
