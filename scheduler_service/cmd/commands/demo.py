"""The ``demo`` command: the whole service in one process, with no broker and nothing to set up."""

import dataclasses
import json
import secrets
import signal
import sys
import tempfile
import time
from argparse import Namespace
from collections.abc import Iterator
from contextlib import ExitStack, closing, suppress
from typing import Any, NoReturn

from oslo_config import cfg
from oslo_context.context import generate_request_id

from scheduler_service.backends.memory import MemoryBackend
from scheduler_service.cmd import exits
from scheduler_service.cmd.display import decisions, fleet
from scheduler_service.cmd.result import Result
from scheduler_service.cmd.session import Session
from scheduler_service.conf import loading
from scheduler_service.daemon.rpc.service import RpcService
from scheduler_service.exceptions import NoValidHost
from scheduler_service.formats import fleet_file
from scheduler_service.manager import Manager
from scheduler_service.rpcapi import SchedulerAPI

_HEARTBEAT_SECONDS = 10
_WELCOME = """\
The page and the API are serving a made-up fleet. Press Ctrl-C to stop.

  Page:   {url}
  Token:  {token}
  API:    curl -H 'Authorization: Bearer {token}' {url}v1/status"""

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
    if arguments.serve:
        _serve(arguments.format)
    conf = loading.defaults()
    conf.set_override("transport_url", "kombu+memory:////")
    hosts = _manager(conf, "filter").hosts()
    steps = [{"title": title, **_call(conf, driver, request)} for title, driver, request in _STEPS]
    return Result({"hosts": hosts, "steps": steps}, lambda: _lines(hosts, steps))


def _serve(form: str) -> NoReturn:
    """Serve the API and the page on loopback until interrupted, and then leave nothing behind."""
    from scheduler_service.backends.sql.backend import SqlBackend  # These are slow to import.
    from scheduler_service.cmd.showcase import Showcase
    from scheduler_service.daemon.http import app, server, sockets, tokens

    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with suppress(KeyboardInterrupt), ExitStack() as stack:
        folder = stack.enter_context(tempfile.TemporaryDirectory(prefix="scheduler-demo-"))
        backend = stack.enter_context(closing(SqlBackend(f"sqlite:///{folder}/demo.sqlite")))
        backend.sync()
        cloud = Showcase(loading.settings_from(loading.defaults()), backend)
        listener, token = sockets.listen("127.0.0.1:0", "demo"), secrets.token_hex(16)
        url = f"http://127.0.0.1:{listener.getsockname()[1]}/"
        served = app.create(cloud.manager, tokens.Tokens(writers=[token]))
        stack.enter_context(server.running(served, listener))
        found_at = {"url": url, "token": token}
        print(json.dumps(found_at) if form == "json" else _WELCOME.format(**found_at), flush=True)
        while True:
            time.sleep(_HEARTBEAT_SECONDS)
            cloud.send_heartbeats()
    sys.exit(exits.DONE)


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
