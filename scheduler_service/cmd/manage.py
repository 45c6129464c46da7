"""``scheduler-manage``: runs one command, and prints its result."""

import argparse
import json
import logging
import pkgutil
import sys
from collections.abc import Sequence
from contextlib import closing

from scheduler_service.cmd import exits, grammar
from scheduler_service.cmd.result import Result


def main(argv: Sequence[str] | None = None) -> int:
    arguments = grammar.parse(argv)
    # Libraries log what they then raise, and an error is to be one line.
    logging.getLogger().addHandler(logging.NullHandler())
    return exits.guarded(grammar.PROGRAM, lambda: _print(_run(arguments), arguments.format))


def _run(arguments: argparse.Namespace) -> Result:
    command = pkgutil.resolve_name(f"scheduler_service.cmd.commands.{arguments.command}")
    if arguments.stands_alone:
        return command(arguments)
    from scheduler_service.cmd.session import Session  # Slow to import.

    with closing(Session(arguments)) as session:
        return command(session, arguments)


def _print(result: Result, form: str) -> int:
    if form == "json":
        json.dump(result.document, sys.stdout, indent=2)
        print()
    else:
        for line in result.lines():
            print(line)
    return result.status
