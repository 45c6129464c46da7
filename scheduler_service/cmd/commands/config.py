"""The ``config check`` command.

With the Nova backend, it also lists every option that we would not honour.
"""

import dataclasses
from argparse import Namespace
from collections.abc import Iterator, Mapping
from contextlib import closing
from typing import Any

from oslo_config import cfg

from scheduler_service import rpcapi
from scheduler_service.cmd import exits
from scheduler_service.cmd.display.tables import fields, table
from scheduler_service.cmd.result import Result
from scheduler_service.conf import backends, loading, plugins
from scheduler_service.exceptions import InvalidConfiguration, Unavailable
from scheduler_service.model.settings import Settings
from scheduler_service.rules import names
from scheduler_service.rules.rulebook import Rulebook

_VALID = "The configuration is valid."


def config_check(arguments: Namespace) -> Result:
    conf, unknown = loading.load_leniently(arguments.config_file)
    settings = loading.settings_from(conf)
    if settings.backend == "nova":
        return _of_a_cloud(conf, settings, unknown)
    for complaint in unknown.values():
        raise InvalidConfiguration(complaint)
    report = _summary(conf, settings)
    return Result(report, lambda: [_VALID, "", *fields(report)])


def _summary(conf: cfg.ConfigOpts, settings: Settings) -> dict[str, Any]:
    rulebook = Rulebook(settings, plugins.installed())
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


def _of_a_cloud(conf: cfg.ConfigOpts, settings: Settings, unknown: dict[str, str]) -> Result:
    """Check a Nova cloud's configuration, and list all its faults instead of only the first."""
    installed = plugins.installed()
    fatal = unknown | names.unknown(settings, [*installed.filters, *installed.weighers])
    rest: dict[str, Any] = {
        option: [entry for entry in getattr(settings, option) if entry not in fatal]
        for option in names.LISTS
    }
    summary = _summary(conf, dataclasses.replace(settings, **rest))
    harmless = dict.fromkeys(summary["unused_options"], "it has no effect")
    if settings.query_placement_for_routed_network_aggregates and not _has_segments(conf):
        option = "[scheduler] query_placement_for_routed_network_aggregates"
        harmless[option] = "Neutron has no segment extension, so no network restricts a request"
    _reach_the_cloud(conf, settings)
    report = summary | {
        "not_honoured": [
            {"name": name, "why": why, "stops_the_daemon": name in fatal}
            for name, why in (fatal | harmless).items()
        ],
        "unsupported_flavors": [],  # Every flavor is supported, but released scripts read this.
    }
    return Result(report, lambda: _lines(summary, report), exits.BAD_INPUT if fatal else exits.DONE)


def _has_segments(conf: cfg.ConfigOpts) -> bool:
    from scheduler_service.nova.neutron import NeutronClient

    return NeutronClient(conf).has_segment_extension()


def _reach_the_cloud(conf: cfg.ConfigOpts, settings: Settings) -> None:
    from scheduler_service.nova.backend import NovaBackend

    with closing(NovaBackend(conf, settings, backends.own_database(settings))) as backend:
        backend.cloud.check()
        backend.cloud.placement.check()
        for trouble in backend.fleet.warnings():
            raise Unavailable(trouble)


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
