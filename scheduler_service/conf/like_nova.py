"""Takes the values of a Nova cloud's options as nova-scheduler does, or as nearly as we can.

Whatever is not taken as it was written is noted in ``not_honoured``.
"""

from contextlib import suppress
from typing import Any

from oslo_config import cfg

from scheduler_service.conf import files, options, plugins
from scheduler_service.conf.files import Configuration
from scheduler_service.conf.kinds import Ratios
from scheduler_service.rules import names

# Every option in these groups would matter to nova-scheduler.
_SCHEDULERS_GROUPS = ("scheduler", "filter_scheduler", "database", "api_database")
_DEFAULT_PERIOD = 60  # This is what oslo.service makes of a period of 0.


def adapt(conf: Configuration) -> None:
    """Replace the values that Nova starts on but that we would refuse."""
    for group, members in options.list_opts():
        for option in members:
            text = conf.text(group, option.dest)
            if text is not None and not options.is_our_own(group, option.dest):
                _adapt_value(conf, group, option, text)
    driver = (conf.text("scheduler", "driver") or "").lower()
    if "scheduler" in driver and driver not in options.DRIVER_ALIASES:
        conf.replace("scheduler", "driver", "filter", "Nova ignores it too, so filter is used")


def _adapt_value(conf: Configuration, group: str, option: cfg.Opt, text: str) -> None:
    with suppress(cfg.Error, ValueError, RecursionError):
        if files.section(conf, group)[option.dest] is not None or option.default is None:
            return  # The value is one that we accept as it is.
    with suppress(ValueError, TypeError):  # Nova refuses such a value too.
        value = _nearest(option, text)
        shown = ", ".join(value) or "nothing" if isinstance(value, list) else value
        conf.replace(group, option.dest, value, f"it is out of our range, and taken as {shown}")


def _nearest(option: cfg.Opt, text: str) -> Any:
    """Return the value that we accept and that is nearest to a text, or raise ``ValueError``."""
    kind: Any = option.type
    if not text:
        return option.default
    if isinstance(kind, Ratios):  # Nova leaves out the items that it cannot read.
        items = []
        for item in text.split(","):
            with suppress(ValueError):
                items += kind(item)
        return items
    if not isinstance(kind, cfg.types.Number):
        raise ValueError
    number = kind.num_type(text)
    number = number if kind.min is None else max(number, kind.min)
    return kind(number if kind.max is None else min(number, kind.max))


def settle(conf: Configuration) -> None:
    """Once every value is valid, do to them what Nova does at its start, and list the unused."""
    if conf.service_down_time <= conf.report_interval:
        seconds = int(conf.report_interval * 2.5)
        why = f"it must exceed report_interval, so it is taken as {seconds}, as Nova does"
        conf.replace("DEFAULT", "service_down_time", seconds, why)
    if conf.scheduler.discover_hosts_in_cells_interval == 0:
        conf.set_override("discover_hosts_in_cells_interval", _DEFAULT_PERIOD, "scheduler")
    _settle_rules(conf)
    known = {(group, option.dest) for group, members in options.list_opts() for option in members}
    known |= options.HONOURED_IN_REQUESTS
    for group, name in conf.entries:
        # Nova once had its scheduler's options in [DEFAULT], with names like this.
        is_former = group == "DEFAULT" and name.startswith("scheduler_")
        is_unknown = group in _SCHEDULERS_GROUPS and (group, name) not in known
        if is_former or is_unknown or (group, name) in options.WITHOUT_EFFECT:
            conf.not_honoured.setdefault(f"[{group}] {name}", files.NO_EFFECT)
    for path in files.passed_over(conf.sources, conf.config_file):
        conf.not_honoured[path] = "it is not read; if nova-scheduler reads it, name it with a flag"


def _settle_rules(conf: Configuration) -> None:
    rules, installed = conf.filter_scheduler, plugins.installed()
    ours = [*installed.filters, *installed.weighers]
    available = list(filter(None, rules.available_filters))
    lacking = names.complaints("available_filters", available, ours)
    conf.set_override(
        "available_filters", [each for each in available if each not in lacking], "filter_scheduler"
    )
    conf.not_honoured |= dict.fromkeys(lacking, "we have no such filter; it matters if enabled")
    for entry in (*available, *rules.weight_classes):
        package, _, name = entry.rpartition(".")
        is_sites = package and not package.startswith("nova") and name not in ours
        if is_sites and not names.complaints("", [entry], ours):
            conf.not_honoured[entry] = f"its code is not run: the built-in {name} takes its place"
