"""The ``config check`` command.

With the Nova backend, it also reaches every server, lists every option that we would not honour,
and tries the cloud's own requests.
"""

import dataclasses
from argparse import Namespace
from collections.abc import Iterator, Mapping
from contextlib import closing
from typing import Any

from scheduler_service import rpcapi
from scheduler_service.backends.memory import MemoryBackend
from scheduler_service.cmd import exits
from scheduler_service.cmd.checks import start
from scheduler_service.cmd.display.tables import fields, table, warning
from scheduler_service.cmd.result import Result
from scheduler_service.conf import backends, loading, plugins
from scheduler_service.conf.files import Configuration
from scheduler_service.exceptions import InvalidConfiguration, Unavailable
from scheduler_service.manager import Manager
from scheduler_service.model.settings import Settings
from scheduler_service.rules import names
from scheduler_service.rules.rulebook import Rulebook

_VALID = "The configuration is valid."


def config_check(arguments: Namespace) -> Result:
    conf = loading.load_leniently(arguments.config_file)
    settings = loading.settings_from(conf)
    if settings.backend == "nova":
        return _of_a_cloud(conf, settings)
    for complaint in conf.faults.values():
        raise InvalidConfiguration(complaint)
    report = _summary(conf, settings)
    return Result(report, lambda: [_VALID, "", *fields(report)])


def _summary(conf: Configuration, settings: Settings) -> dict[str, Any]:
    rulebook = Rulebook(settings, plugins.installed())
    start.check_log(conf)
    start.check_listening(settings)
    rpcapi.open_transport(conf).cleanup()
    with closing(backends.own_database(settings)) as database:
        return {
            "files": list(conf.config_file),
            "database": database.fleet.location,
            "driver": settings.driver,
            "filters": list(rulebook.filters),
            "weighers": rulebook.multipliers,
            "unused_options": loading.unused_options(conf),
        }


def _of_a_cloud(conf: Configuration, settings: Settings) -> Result:
    """Check a Nova cloud's configuration, and list all its faults instead of only the first."""
    installed = plugins.installed()
    fatal = conf.faults | names.unknown(settings, [*installed.filters, *installed.weighers])
    rest: dict[str, Any] = {
        option: [entry for entry in getattr(settings, option) if entry not in fatal]
        for option in names.LISTS
    }
    settings = dataclasses.replace(settings, **rest)
    summary = _summary(conf, settings)
    if settings.rpc:
        start.check_brokers(conf, settings)
    tried = _try_the_cloud(conf, settings)
    listed = fatal | {name: why for name, why in conf.not_honoured.items() if name not in fatal}
    entries = [{"name": n, "why": why, "stops_the_daemon": n in fatal} for n, why in listed.items()]
    report = summary | {"not_honoured": entries} | tried
    return Result(report, lambda: _lines(summary, report), exits.BAD_INPUT if fatal else exits.DONE)


def _try_the_cloud(conf: Configuration, settings: Settings) -> dict[str, Any]:
    from scheduler_service.cmd.checks import requests
    from scheduler_service.nova.backend import NovaBackend

    with closing(backends.own_database(settings)) as state:
        state.check()
    with closing(NovaBackend(conf, settings, MemoryBackend())) as backend:
        cloud = backend.cloud
        cloud.check()
        for trouble in cloud.troubles():
            raise Unavailable(trouble.message)
        if (
            settings.query_placement_for_routed_network_aggregates
            and not cloud.neutron().has_segment_extension()
        ):
            option = "[scheduler] query_placement_for_routed_network_aggregates"
            why = "Neutron has no segment extension, so no network restricts a request"
            conf.not_honoured[option] = why
        manager = Manager(settings, backend)
        flavors = requests.try_flavors(manager, cloud.api)
        return {
            "warnings": list(cloud.missing_safeguards()),
            "unsupported_flavors": [
                each for each in flavors["refused"] if requests.cannot_be_honoured(each["causes"])
            ],
            "flavors": flavors,
            "request_specs": requests.try_stored_specs(manager, cloud.api),
        }


def _lines(summary: Mapping[str, Any], report: Mapping[str, Any]) -> Iterator[str]:
    entries = report["not_honoured"]
    is_fatal = any(entry["stops_the_daemon"] for entry in entries)
    yield "The daemon would not start on this configuration." if is_fatal else _VALID
    yield ""
    yield from fields({k: v for k, v in summary.items() if k != "unused_options"})
    if entries:
        yield ""
        rows = [(entry["name"], entry["stops_the_daemon"], entry["why"]) for entry in entries]
        yield from table(["NOT HONOURED", "FATAL", "WHY"], rows)
    for message in report["warnings"]:
        yield from ("", warning(message))
    flavors, specs = report["flavors"], report["request_specs"]
    yield from ("", f"Flavors: {flavors['tried']} tried, {len(flavors['refused'])} refused.")
    if refused := [list(flavor.values()) for flavor in flavors["refused"]]:
        yield from table(["REFUSED FLAVOR", "ID", "CAUSES"], refused)
    counts = ", ".join(f"{specs[key]} {key}" for key in ("read", "tried", "refused"))
    yield from ("", f"Stored request specs: {counts}.")
    if causes := [list(cause.values()) for cause in specs["causes"]]:
        yield from table(["CAUSE", "INSTANCES", "FOR EXAMPLE"], causes)
