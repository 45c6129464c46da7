"""The commands and flags of ``scheduler-manage``. Each module declares those of one subject.

``--help`` imports all of this package, so it must import nothing that is slow to load.
"""

import argparse
from collections.abc import Sequence

from scheduler_service.cmd import exits
from scheduler_service.cmd.grammar import claims, fleet, history, hosts, placing, plans, upkeep
from scheduler_service.cmd.grammar.parts import ALL_SOURCES, PROGRAM, add_shared_flags, subcommands

__all__ = ["PROGRAM", "build_parser", "parse"]


def build_parser() -> argparse.ArgumentParser:
    """Return the parser of every command. The manual and shell completion are made from it too."""
    parser = exits.Parser(
        prog=PROGRAM,
        description="Load a fleet of hosts, place instances on it, and see what was decided.",
        epilog=f"To try it out, run `{PROGRAM} demo`. Each command has a --help with examples.",
    )
    parser.add_version()
    add_shared_flags(parser, "config_file", (), has_csv=True)
    top = subcommands(parser, "COMMAND")
    for subject in (upkeep, placing, fleet, hosts, claims, plans, history):
        subject.add_commands(top)
    return parser


def parse(argv: Sequence[str] | None) -> argparse.Namespace:
    parser = build_parser()
    defaults = argparse.Namespace(config_file=[], format="table", fleet=None, rpc=False)
    arguments = parser.parse_args(argv, defaults)
    if "command" not in arguments:
        parser.exit(exits.BAD_INPUT, arguments.help_on_commands())
    arguments.config_file += getattr(arguments, "later_config_file", [])
    if arguments.rpc and arguments.fleet:
        parser.error("--rpc and --fleet cannot be used together")
    if arguments.format == "csv" and "columns" not in arguments:
        parser.error("only a list command takes --format csv")
    for flag in ALL_SOURCES:
        if getattr(arguments, flag) and flag not in arguments.sources:
            parser.error(f"this command does not take --{flag}")
    return arguments
