"""Functions that declare a command, and the kinds of flag that several commands have."""

import argparse
from argparse import ArgumentParser
from collections.abc import Sequence
from typing import Any

from scheduler_service.cmd import values

PROGRAM = "scheduler-manage"

# A command works on the database, unless one of these flags gives it another source.
ALL_SOURCES = ("fleet", "rpc")


def add_shared_flags(parser: ArgumentParser, files: str, sources: Sequence[str]) -> None:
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
    add("format", "how to print the result (default: table)", choices=["table", "json"])
    add("fleet", "work on this fleet file in memory, and store nothing", metavar="FILE")
    add("rpc", "ask the running service instead of the database", action="store_true")


def group(top: Any, name: str, meaning: str) -> Any:
    """Add a command, such as ``host``, whose actions are commands of their own."""
    parser = top.add_parser(name, help=meaning, description=meaning)
    return parser.add_subparsers(required=True, metavar="ACTION")


def command(
    parent: Any, function: str, meaning: str, *examples: str, sources: Sequence[str] = ("fleet",)
) -> ArgumentParser:
    """Add a command, and return its parser.

    ``function`` names a function in ``commands/``, and its last word is what the user types:
    ``hosts:host_list`` adds ``list``. Each example is a command line without the program's name.
    ``sources`` says which of ``--fleet`` and ``--rpc`` the command takes.
    """
    parser = parent.add_parser(
        function.replace(":", "_").rpartition("_")[2],
        help=meaning,
        description=meaning,
        epilog="\n".join(["examples:", *(f"  {PROGRAM} {example}" for example in examples)]),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.set_defaults(command=function, sources=sources, stands_alone=False)
    add_shared_flags(parser, "later_config_file", sources)
    return parser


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
    meaning = "leave out what is older: give an age, as in 2h, or a date and time"
    parser.add_argument("--since", type=values.moment, default=0.0, metavar="WHEN", help=meaning)
