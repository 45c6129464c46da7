"""Finds and parses the configuration files, in the order in which Nova's programs would."""

import functools
import os
import socket
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from oslo_config import cfg, iniparser
from oslo_utils import netutils

from scheduler_service.exceptions import InvalidConfiguration

PROJECT = "scheduler-service"

Entries = dict[tuple[str, str], str]  # This has the text of each option, by its group and name.

NO_EFFECT = "it has no effect"
_NOVAS_FOLDERS = ("nova.conf.d", "nova-scheduler.conf.d")
# These are the defaults of the options of Nova's that other options most often refer to.
_NOVAS_DEFAULTS = {"my_ip": netutils.get_my_ipv4, "console_host": socket.gethostname}


def to_read(sources: Sequence[str]) -> list[str]:
    """Return the files that the command line stands for. A source that ends in / is a folder.

    As in every oslo program, the standard file is read unless a file is named, the standard folders
    are read unless a folder is named, and whatever is named comes last and so wins.
    """
    folders = [source for source in sources if source.endswith("/")]
    standard = [] if len(folders) < len(sources) else cfg.find_config_files(PROJECT, PROJECT)
    if not folders:
        novas = map(str, _beside_nova_conf(sources, _NOVAS_FOLDERS))
        standard += [f"{each}/" for each in (*novas, *cfg.find_config_dirs(PROJECT, PROJECT))]
    named = [path for source in sources for path in _files_of(source)]
    implied = (path for source in standard for path in _files_of(source) if path not in named)
    return [*dict.fromkeys(implied), *named]


def passed_over(sources: Sequence[str], read: Sequence[str]) -> Iterator[str]:
    """Yield the files that nova-scheduler reads when it has no flags, but that were not read."""
    seen = set(map(os.path.realpath, read))
    for path in _beside_nova_conf(sources, ("nova-scheduler.conf", *_NOVAS_FOLDERS)):
        found = sorted(path.glob("*.conf")) if path.is_dir() else [path]
        yield from (str(each) for each in found if os.path.realpath(each) not in seen)


def _beside_nova_conf(sources: Sequence[str], names: Sequence[str]) -> list[Path]:
    homes = [Path(source).parent for source in sources if os.path.basename(source) == "nova.conf"]
    return [home / name for home in homes for name in names if os.path.exists(home / name)]


def _files_of(source: str) -> list[str]:
    if not source.endswith("/"):
        return [source]
    try:  # oslo.config would take a folder that it may not list for an empty one.
        names = os.listdir(source)
    except OSError as error:
        raise InvalidConfiguration(f"{source}: {error.strerror}") from None
    return [source + name for name in sorted(names) if name.endswith(".conf") and name[0] != "."]


def entries(path: str) -> Entries:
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


def section(conf: cfg.ConfigOpts, group: str) -> Any:
    """Return a group's options. oslo.config keeps those of DEFAULT in the configuration itself."""
    return conf if group == "DEFAULT" else conf[group]


class Configuration(cfg.ConfigOpts):
    """The options, with the files that they were read from and what was found wrong in those."""

    def __init__(self) -> None:
        super().__init__()
        self.sources: Sequence[str] = ()
        self.entries: Entries = {}
        # Each of these maps a name, such as ``[scheduler] drivr``, to a sentence about it.
        self.faults: dict[str, str] = {}
        self.not_honoured: dict[str, str] = {}

    def text(self, group: str, name: str) -> str | None:
        """Return an option as it was written, whether or not it is one that we know."""
        return os.environ.get(f"OS_{group}__{name}".upper(), self.entries.get((group, name)))

    def replace(self, group: str, name: str, value: Any, why: str) -> None:
        """Give an option another value than the files do, and note why."""
        self.set_override(name, value, None if group == "DEFAULT" else group)
        self.not_honoured[f"[{group}] {name}"] = why

    class StrSubWrapper(cfg.ConfigOpts.StrSubWrapper):
        """Lets ``$name`` and ``${group.name}`` refer to any option of Nova's that a file sets."""

        conf: "Configuration"

        def __getitem__(self, key: str) -> Any:
            try:
                return super().__getitem__(key)
            except (cfg.NoSuchOptError, cfg.NoSuchGroupError):
                return self._novas(key)

        def _novas(self, key: str) -> str:
            named, _, name = key.rpartition(".")
            own = getattr(self.group, "name", self.group)
            for group in filter(None, [named] if named else [own, "DEFAULT"]):
                if (text := self.conf.text(str(group), name)) is not None:
                    inner: Any = type(self)(self.conf, group, self.namespace)
                    return self.conf.Template(text.replace(r"\$", "$$")).safe_substitute(inner)
            if key not in _NOVAS_DEFAULTS:
                raise cfg.NoSuchOptError(key)
            return _novas_default(key)


@functools.cache
def _novas_default(name: str) -> str:
    return str(_NOVAS_DEFAULTS[name]())
