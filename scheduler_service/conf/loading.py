"""Reads the configuration files, and says what is wrong with them."""

import functools
import re
from collections.abc import Iterator, Sequence
from importlib import metadata
from typing import Any

from oslo_config import cfg
from oslo_log import log
from oslo_messaging import opts as messaging_options

from scheduler_service.conf import files, like_nova, options, spelling
from scheduler_service.conf.files import NO_EFFECT, PROJECT, Configuration, section
from scheduler_service.conf.kinds import MULTIPLIER_SUFFIX, Ratios
from scheduler_service.exceptions import InvalidConfiguration
from scheduler_service.model.settings import DatabaseTuning, Settings
from scheduler_service.nova import options as nova_options

# In ``Settings``, these groups' options have the group as a prefix, as in api_database_connection.
_PREFIXED_GROUPS = ("api", "metrics", "pci", "api_database", "placement_database")


def defaults() -> Configuration:
    """Return a configuration with every option at its default, without reading any file."""
    conf = Configuration()
    options.set_library_defaults()
    log.register_options(conf)
    conf.set_default("use_stderr", True)
    for group, members in [*options.list_opts(), *messaging_options.list_opts()]:
        conf.register_opts(members, group=None if group == "DEFAULT" else group)
    conf.register_opt(cfg.StrOpt("lock_path"), "oslo_concurrency")
    # Take from the broker only about as much as can be worked on, so that memory is bounded.
    conf.set_default("rabbit_qos_prefetch_count", 128, "oslo_messaging_rabbit")
    # A reply to a caller that has disconnected ties up a thread for this many seconds.
    conf.set_default("kombu_missing_consumer_retry_timeout", 5, "oslo_messaging_rabbit")
    # Find a broker soon after it is back, however long it has been away.
    conf.set_default("rabbit_interval_max", 5, "oslo_messaging_rabbit")
    return conf


def load(sources: Sequence[str] = (), overlays: Sequence[str] = ()) -> Configuration:
    """Read these files and folders, and those in the standard places. A folder ends in a slash.

    The files in ``overlays`` are read last, and do not change which others are read.
    """
    conf = load_leniently(sources, overlays)
    for complaint in conf.faults.values():
        raise InvalidConfiguration(complaint)
    return conf


def load_leniently(sources: Sequence[str], overlays: Sequence[str] = ()) -> Configuration:
    """Read as ``load`` does, but leave the misspelt options in ``faults`` instead of raising."""
    conf, paths = defaults(), [*files.to_read(sources), *overlays]
    conf.sources, known = sources, _known(conf)
    mistakes = []
    for path in paths:
        conf.entries |= (entries := files.entries(path))
        _check_log_options(path, entries)
        mistakes += [(path, mistake) for mistake in spelling.mistakes(entries, known)]
    try:
        conf([], project=PROJECT, default_config_files=paths, default_config_dirs=[])
    except (cfg.NoSuchOptError, RecursionError):
        raise InvalidConfiguration(f"a logging option: {nova_options.BAD_REFERENCE}") from None
    except cfg.Error as error:
        raise InvalidConfiguration(str(error)) from None
    _check_value(conf, "scheduler", "backend")
    is_cloud = conf.scheduler.backend == "nova"
    for path, mistake in mistakes:
        found = conf.not_honoured if is_cloud and not mistake.is_in_our_own else conf.faults
        found[mistake.entry] = f"{path}: {mistake.message}"
    if is_cloud:
        like_nova.adapt(conf)
    try:
        for group, name in _registered(conf):
            _check_value(conf, group, name)
    except InvalidConfiguration as error:  # A mistake such as an indent may be why.
        raise InvalidConfiguration(next(iter(conf.faults.values()), str(error))) from None
    if is_cloud:
        like_nova.settle(conf)
    else:
        known -= nova_options.ONLY_FOR_A_CLOUD
        unused = (f"[{group}] {name}" for group, name in conf.entries if (group, name) not in known)
        conf.not_honoured |= dict.fromkeys(unused, NO_EFFECT)
    return conf


def settings_from(conf: cfg.ConfigOpts) -> Settings:
    """Copy the options' values into the typed ``Settings`` that the rest of the code reads."""
    values: dict[str, Any] = {"multipliers": {}}
    values["tuning"] = {
        group: DatabaseTuning(**{o.dest: conf[group][o.dest] for o in nova_options.TUNING})
        for group in nova_options.DATABASE_GROUPS
    }
    for group, members in options.list_opts():
        for option in (each for each in members if each not in nova_options.TUNING):
            value = section(conf, group)[option.dest]
            name = f"{group}_{option.dest}" if group in _PREFIXED_GROUPS else option.dest
            if name.endswith(MULTIPLIER_SUFFIX):
                values["multipliers"][name.removesuffix(MULTIPLIER_SUFFIX)] = value
            elif isinstance(option.type, Ratios):
                values[name] = Ratios.pairs(value)
            else:
                values[name] = tuple(filter(None, value)) if isinstance(value, list) else value
    driver = values["driver"].lower()
    values["driver"] = options.DRIVER_ALIASES.get(driver, driver)
    return Settings(**values)


def differences(first: cfg.ConfigOpts, other: cfg.ConfigOpts) -> list[dict[str, Any]]:
    """Return each option of ours that differs between two configurations, except the secrets."""
    return [
        {"option": f"[{group}] {option.dest}", "first": before, "value": after}
        for group, members in options.list_opts()
        for option in members
        for before, after in [[section(conf, group)[option.dest] for conf in (first, other)]]
        if before != after and not option.secret
    ]


def unused_options(conf: Configuration) -> list[str]:
    """Return the options that the files set, but that do not have the effect that they ask for.

    Most of a nova.conf is meant for other services. So with the Nova backend, only the options that
    are meant for a scheduler count.
    """
    return [name for name in conf.not_honoured if name.startswith("[")]


def _registered(conf: cfg.ConfigOpts) -> Iterator[tuple[str, str]]:
    groups = {group for group, _ in [*options.list_opts(), *messaging_options.list_opts()]}
    others = {*groups, "oslo_concurrency"}  # A configuration lists its groups among its options.
    for group in sorted(filter(None, groups)):
        yield from ((group, name) for name in section(conf, group) if name not in others)


@functools.cache
def _log_options() -> dict[str, cfg.Opt]:
    """Return oslo.log's options by name. It lists them in public only by this entry point."""
    [entry] = metadata.distribution("oslo.log").entry_points.select(name="oslo.log")
    return {option.dest: option for _, group in entry.load()() for option in group}


def _known(conf: Configuration) -> set[spelling.Option]:
    """Return the options that we read, under their present names and their former ones."""
    listed = [*options.list_opts(), *messaging_options.list_opts(), (None, _log_options().values())]
    former = {
        (old.group or group or "DEFAULT", (old.name or option.dest).replace("-", "_"))
        for group, members in listed
        for option in members
        for old in option.deprecated_opts
    }
    return {*_registered(conf), *former, ("oslo_concurrency", "lock_path")}


def _check_log_options(path: str, entries: files.Entries) -> None:
    """Some of these options are also flags, and oslo.config exits if a flag's value is bad."""
    for (group, name), text in entries.items():
        if group == "DEFAULT" and name in _log_options():
            try:
                _log_options()[name].type(text)
            except ValueError as error:
                raise InvalidConfiguration(f"{path}: [{group}] {name}: {error}") from None


def _check_value(conf: cfg.ConfigOpts, group: str, name: str) -> None:
    place = f"[{group}] {name}"
    try:
        value = section(conf, group)[name]
    except (cfg.NoSuchOptError, cfg.TemplateSubstitutionError, RecursionError):
        raise InvalidConfiguration(f"{place}: {nova_options.BAD_REFERENCE}") from None
    except (cfg.Error, ValueError) as error:
        secret = name.endswith(("connection", "transport_url"))
        reason = (
            "not a valid URL"
            if secret
            else re.sub(r"^Value for option .*? valid: ", "", str(error))
        )
        raise InvalidConfiguration(f"{place}: {reason}") from None
    if value is None and any(
        o.dest == name and o.default is not None for o in options.GROUPS.get(group, ())
    ):
        raise InvalidConfiguration(f"{place}: it needs a value")
