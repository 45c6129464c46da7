"""Reads the configuration files, and says what is wrong with them."""

import difflib
import functools
import re
from collections.abc import Iterator, Sequence
from importlib import metadata
from typing import Any

from oslo_config import cfg, iniparser
from oslo_log import log
from oslo_messaging import opts as messaging_options

from scheduler_service.conf import options
from scheduler_service.conf.kinds import MULTIPLIER_SUFFIX, Ratios
from scheduler_service.exceptions import InvalidConfiguration
from scheduler_service.model.settings import Settings
from scheduler_service.nova import options as nova_options

PROJECT = "scheduler-service"

# Other programs keep options in these groups too, when a file is shared with them.
_SHARED_GROUPS = (
    "DEFAULT",
    "compute",
    "pci",
    "workarounds",
    "database",
    "api_database",
    "placement_database",
    "notifications",
)
# In ``Settings``, these groups' options have the group as a prefix, as in api_database_connection.
_PREFIXED_GROUPS = ("metrics", "pci", "api_database", "placement_database")


def defaults() -> cfg.ConfigOpts:
    """Return a configuration with every option at its default, without reading any file."""
    conf = cfg.ConfigOpts()
    options.set_library_defaults()
    log.register_options(conf)
    conf.set_default("use_stderr", True)
    for group, members in [*options.list_opts(), *messaging_options.list_opts()]:
        conf.register_opts(members, group=None if group == "DEFAULT" else group)
    # Take from the broker only about as much as can be worked on, so that memory is bounded.
    conf.set_default("rabbit_qos_prefetch_count", 128, "oslo_messaging_rabbit")
    # A reply to a caller that has disconnected ties up a thread for this many seconds.
    conf.set_default("kombu_missing_consumer_retry_timeout", 5, "oslo_messaging_rabbit")
    # Find a broker soon after it is back, however long it has been away.
    conf.set_default("rabbit_interval_max", 5, "oslo_messaging_rabbit")
    return conf


def load(files: Sequence[str] = ()) -> cfg.ConfigOpts:
    """Read these files or, given none, the one in the standard place if it is there."""
    conf, unknown = load_leniently(files)
    for complaint in unknown.values():
        raise InvalidConfiguration(complaint)
    return conf


def load_leniently(files: Sequence[str]) -> tuple[cfg.ConfigOpts, dict[str, str]]:
    """Read the files as ``load`` does, but return the unknown options instead of refusing them.

    The second result maps each such option, as in ``[scheduler] drivr``, to its error message.
    """
    conf = defaults()
    files = list(files) or cfg.find_config_files(PROJECT, PROJECT)
    unknown = dict(pair for path in files for pair in _check_names(conf, path))
    try:
        conf([], project=PROJECT, default_config_files=files, default_config_dirs=[])
    except cfg.Error as error:
        raise InvalidConfiguration(str(error)) from None
    for group, name in _registered(conf):
        _check_value(conf, group, name)
    return conf, unknown


def settings_from(conf: cfg.ConfigOpts) -> Settings:
    """Copy the options' values into the typed ``Settings`` that the rest of the code reads."""
    values: dict[str, Any] = {"multipliers": {}}
    for group, members in options.list_opts():
        for option in members:
            value = _section(conf, group)[option.dest]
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


def unused_options(conf: cfg.ConfigOpts) -> list[str]:
    """Return the options that the files set but that have no effect here.

    Most of a nova.conf is meant for other services. So with the Nova backend, return only the
    options that nova-scheduler would have read.
    """
    given = dict.fromkeys(entry for path in conf.config_file for entry in _entries(path))
    known = set(_registered(conf))
    if conf.scheduler.backend == "nova":
        unused = [entry for entry in given if entry in options.WITHOUT_EFFECT]
    else:
        known -= {("scheduler", option.dest) for option in nova_options.SCHEDULER[1:]}
        unused = [entry for entry in given if entry not in known]
    return [f"[{group}] {name}" for group, name in unused]


def _section(conf: cfg.ConfigOpts, group: str) -> Any:
    return conf if group == "DEFAULT" else conf[group]


def _registered(conf: cfg.ConfigOpts) -> Iterator[tuple[str, str]]:
    groups = {group for group, _ in [*options.list_opts(), *messaging_options.list_opts()]}
    for group in sorted(filter(None, groups)):
        yield from ((group, name) for name in _section(conf, group) if name not in groups)


@functools.cache
def _log_options() -> dict[str, cfg.Opt]:
    """Return oslo.log's options by name. It lists them in public only by this entry point."""
    [entry] = metadata.distribution("oslo.log").entry_points.select(name="oslo.log")
    return {option.dest: option for _, group in entry.load()() for option in group}


def _entries(path: str) -> dict[tuple[str, str], str]:
    """Return the text of each option in one file, by its group and name."""
    sections: dict[str, Any] = {}
    try:
        cfg.ConfigParser(path, sections).parse()
    except OSError as error:
        raise InvalidConfiguration(f"{path}: {error.strerror}") from None
    except UnicodeDecodeError as error:  # oslo.config reads it in the locale's encoding.
        raise InvalidConfiguration(f"{path}: not {error.encoding.upper()} text") from None
    except iniparser.ParseError as error:
        # The line itself is left out, as it may hold a password.
        marked = (error.line or "").startswith("\ufeff")
        reason = "a byte-order mark: save the file without one" if marked else error.msg
        raise InvalidConfiguration(f"{path}, line {error.lineno}: {reason}") from None
    return {
        (group if group == "DEFAULT" else group.lower(), name): texts[-1]
        for group, names in sections.items()
        for name, texts in names.items()
    }


def _check_names(conf: cfg.ConfigOpts, path: str) -> Iterator[tuple[str, str]]:
    """Yield each unknown option in a file, with its error message.

    oslo.config ignores options that it does not know, which would hide a misspelling.
    """
    known = {f"[{group}] {name}": (group, name) for group, name in _registered(conf)}
    ours = {o.dest: group for group, members in reversed(options.list_opts()) for o in members}
    names = {name for _, name in known.values()}
    for (group, name), text in _entries(path).items():
        entry = f"[{group}] {name}"
        if indented := names.intersection(re.findall(r"\n\s*(\w+)\s*[=:]", text)):
            raise InvalidConfiguration(
                f"{path}: {min(indented)} is indented, and so is part of {entry}"
            )
        if group == "DEFAULT" and name in _log_options():
            try:  # Some are also flags, and oslo.config exits if a flag's value is bad.
                _log_options()[name].type(text)
            except ValueError as error:
                raise InvalidConfiguration(f"{path}: {entry}: {error}") from None
        if entry in known or (group, name) in options.WITHOUT_EFFECT | options.HONOURED_IN_REQUESTS:
            continue
        if name in options.LEFT_OUT:
            yield entry, f"{path}: {entry} is left out; {options.LEFT_OUT[name]}"
            continue
        meant = _likely_meaning(group, name.lower(), ours, list(known.values()))
        if meant or (group in options.GROUPS and group not in _SHARED_GROUPS):
            advice = f"; did you mean {meant}?" if meant else ""
            yield entry, f"{path}: unknown option {entry}{advice}"


def _likely_meaning(
    group: str, name: str, ours: dict[str, str], known: list[tuple[str, str]]
) -> str | None:
    """Return the option that a misspelt or misplaced one was probably meant to be."""
    close_groups = difflib.get_close_matches(group.lower(), [*options.GROUPS, "default"], 1, 0.85)
    if not close_groups:
        return None
    group = "DEFAULT" if close_groups[0] == "default" else close_groups[0]
    if name in ours:
        return f"[{ours[name]}] {name}"
    neighbours = [option for section, option in known if section == group]
    close = difflib.get_close_matches(name, neighbours, 1, 0.9 if group in _SHARED_GROUPS else 0.7)
    return f"[{group}] {close[0]}" if close else None


def _check_value(conf: cfg.ConfigOpts, group: str, name: str) -> None:
    place = f"[{group}] {name}"
    try:
        value = _section(conf, group)[name]
    except cfg.NoSuchOptError:
        raise InvalidConfiguration(f"{place}: write $$ for a dollar sign") from None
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
