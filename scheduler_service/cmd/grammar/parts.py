"""Functions that declare a command, and the kinds of flag that several commands have."""

import argparse
from argparse import ArgumentParser
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from scheduler_service.cmd import values

PROGRAM = "scheduler-manage"

# A command works on the database, unless one of these flags gives it another source.
ALL_SOURCES = ("fleet", "rpc")
# The options of a filter that is true or false. Its flag alone means yes.
YES_OR_NO: dict[str, Any] = {
    "type": values.yes_or_no,
    "nargs": "?",
    "const": True,
    "metavar": "yes|no",
}
WHEN: dict[str, Any] = {"type": values.moment, "default": 0.0, "metavar": "WHEN"}
SINCE = "what is newer than an age, as in 2h, or than a date and time"
_SHORT_FLAGS = {
    "availability_zone": "--zone",
    "instance_uuid": "--instance",
    "project_id": "--project",
}


def add_shared_flags(
    parser: ArgumentParser, files: str, sources: Sequence[str], has_csv: bool
) -> None:
    """Add the flags that may come before or after the command.

    None has a default here, as the command's default would overwrite a value given before it.
    """
    shared = parser.add_argument_group("shared options")

    def add(flag: str, meaning: str, **options: Any) -> None:
        shown = flag not in ALL_SOURCES or flag in sources
        help_text = meaning if shown else argparse.SUPPRESS
        shared.add_argument(f"--{flag}", default=argparse.SUPPRESS, help=help_text, **options)

    meaning = "read options from this file; may be repeated"
    add("config-file", meaning, action="append", metavar="FILE", dest=files)
    meaning = values.FOLDER_HELP
    add("config-dir", meaning, action="append", metavar="DIR", dest=files, type=values.folder)
    formats = ["table", "json", *["csv"] * has_csv]
    add("format", "how to print the result (default: table)", choices=formats)
    add("fleet", "work on this fleet file in memory, and store nothing", metavar="FILE")
    add("rpc", "ask the running service instead of the database", action="store_true")


def group(top: Any, name: str, meaning: str) -> Any:
    """Add a command, such as ``host``, whose actions are commands of their own."""
    return subcommands(top.add_parser(name, help=meaning, description=meaning), "ACTION")


def subcommands(parser: ArgumentParser, metavar: str) -> Any:
    """Give a parser commands of its own. A user who names none of them is shown its help."""
    parser.set_defaults(help_on_commands=parser.format_help)
    return parser.add_subparsers(title=f"{metavar.lower()}s", metavar=metavar)


def command(
    parent: Any, function: str, meaning: str, *examples: str, sources: Sequence[str] = ("fleet",)
) -> ArgumentParser:
    """Add a command, and return its parser.

    ``function`` names a function in ``commands/``, and its last word is what the user types:
    ``hosts:host_list`` adds ``list``. Each example is a command line without the program's name.
    ``sources`` says which of ``--fleet`` and ``--rpc`` the command takes.
    """
    word = function.replace(":", "_").rpartition("_")[2]
    parser = parent.add_parser(
        word,
        help=meaning,
        description=meaning,
        epilog="\n".join(["examples:", *(f"  {PROGRAM} {example}" for example in examples)]),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.set_defaults(command=function, sources=sources, stands_alone=False)
    add_shared_flags(parser, "later_config_file", sources, has_csv=word == "list")
    return parser


def listing(
    parent: Any, function: str, meaning: str, *examples: str, **options: Any
) -> Callable[..., None]:
    """Add a ``list`` command, and return a function that adds one of its filters.

    That function takes the field of the list's query that the filter sets, and what it selects.
    The flag is named after the field, and some fields have a shorter flag too.
    """
    limit = options.pop("limit", None)
    parser = command(parent, function, meaning, *examples, **options)
    filters, layout = map(parser.add_argument_group, ("filters", "order and columns"))
    listed = partial(layout.add_argument, type=values.commas, action="extend", default=[])
    meaning = "sort by these columns; add :desc to put the largest first"
    listed("--sort", metavar="COLUMN,...", help=meaning)
    listed("--columns", metavar="COLUMN,...", help="show these; --format csv shows all there are")
    meaning = "list at most this many" + " (default: %(default)s)" * bool(limit)
    layout.add_argument(
        "--limit", type=values.at_least(1), default=limit, metavar="N", help=meaning
    )
    parser.set_defaults(filters=(flag_of := {}))

    def add_filter(field: str, meaning: str, is_in_query: bool = True, **more: Any) -> None:
        flags = [*filter(None, [_SHORT_FLAGS.get(field)]), f"--{field.replace('_', '-')}"]
        if not more:
            more["metavar"] = flags[0].removeprefix("--").upper()
        filters.add_argument(*flags, dest=field, help=f"only {meaning}", **more)
        if is_in_query:
            flag_of[field] = flags[0]

    return add_filter


def place_filters(add_filter: Callable[..., None], subject: str) -> None:
    for field in ("availability_zone", "rack", "aggregate"):
        add_filter(field, f"{subject} in this {field.replace('_', ' ')}")


def switch(parser: ArgumentParser, flag: str, meaning: str) -> None:
    parser.add_argument(flag, action="store_true", help=meaning)


def names(parser: ArgumentParser, flag: str, metavar: str, meaning: str, **more: Any) -> None:
    parser.add_argument(
        flag, action="extend", nargs="+", default=[], metavar=metavar, help=meaning, **more
    )


def hosts_meant(parser: ArgumentParser) -> None:
    """Add the arguments that name hosts, by themselves or by rack, zone or aggregate."""
    parser.add_argument("hosts", metavar="HOST", nargs="*", help="the name of a host")
    for kind in ("rack", "zone", "aggregate"):
        names(parser, f"--{kind}", kind.upper(), f"every host in these {kind}s", dest=f"{kind}s")


def since(parser: ArgumentParser) -> None:
    parser.add_argument("--since", help=f"only {SINCE}", **WHEN)
