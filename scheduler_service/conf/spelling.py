"""Finds the misspelt and misplaced options, which oslo.config would pass over in silence."""

import difflib
import re
from collections.abc import Collection, Iterator
from typing import NamedTuple

from scheduler_service.conf import options
from scheduler_service.conf.files import Entries

# Other programs keep options in these groups too, when a file is shared with them.
_SHARED_GROUPS = (
    "DEFAULT",
    "api",
    "compute",
    "pci",
    "workarounds",
    "database",
    "api_database",
    "placement_database",
    "notifications",
)
# Many programs have options with these names, so one in another group is not taken for ours.
_COMMON_NAMES = ("backend", "bind", "connection", "driver", "objective", "rpc", "topic")

_TOLERATED = options.WITHOUT_EFFECT | options.HONOURED_IN_REQUESTS

Option = tuple[str, str]  # This is a group and a name.


class Mistake(NamedTuple):
    """An entry in a file that does not do what its author will have meant."""

    entry: str  # This reads like ``[scheduler] drivr``.
    message: str
    is_in_our_own: bool = False  # Whether it looks like one of the options that Nova lacks.


def mistakes(entries: Entries, known: Collection[Option]) -> Iterator[Mistake]:
    names = {name for _, name in known}
    for (group, name), text in entries.items():
        entry = f"[{group}] {name}"
        if indented := names.intersection(re.findall(r"\n\s*(\w+)\s*[=:]", text)):
            yield Mistake(entry, f"{min(indented)} is indented, and so is part of {entry}")
        elif (group, name) in known or (group, name) in _TOLERATED:
            continue
        elif name in options.LEFT_OUT:
            yield Mistake(entry, f"{entry} is left out; {options.LEFT_OUT[name]}")
        elif meant := _likely_meaning(group, name.lower(), known):
            advice = f"did you mean [{meant[0]}] {meant[1]}?"
            yield Mistake(entry, f"unknown option {entry}; {advice}", _is_ours(group, name, meant))
        elif group in options.GROUPS and group not in _SHARED_GROUPS:
            yield Mistake(entry, f"unknown option {entry}")


def _likely_meaning(group: str, name: str, known: Collection[Option]) -> Option | None:
    """Return the option that a misspelt or misplaced one was probably meant to be."""
    if not (group := _likely_group(group)):
        return None
    homes = [home for home, members in options.list_opts() for o in members if o.dest == name]
    if homes:
        return group if group in homes else homes[0], name
    neighbours = [option for section, option in known if section == group]
    close = difflib.get_close_matches(name, neighbours, 1, 0.9 if group in _SHARED_GROUPS else 0.7)
    return (group, close[0]) if close else None


def _likely_group(group: str) -> str:
    close = difflib.get_close_matches(group.lower(), [*options.GROUPS, "default"], 1, 0.85)
    return "".join(close).replace("default", "DEFAULT")


def _is_ours(group: str, name: str, meant: Option) -> bool:
    """Return whether an entry is too like one of our own options to be a site's or Nova's."""
    if not options.is_our_own(*meant):
        return False
    if _likely_group(group) != meant[0]:
        return name not in _COMMON_NAMES
    return difflib.SequenceMatcher(None, name.lower(), meant[1]).ratio() >= 0.85
