"""``scheduler-manage``: runs one command, and prints its result."""

import argparse
import atexit
import gc
import json
import logging
import pkgutil
import sys
from collections.abc import Sequence
from contextlib import closing

from scheduler_service.cmd import exits, grammar
from scheduler_service.cmd.result import Result
from scheduler_service.exceptions import printable


def main(argv: Sequence[str] | None = None) -> int:
    if argv is None:  # In a process of its own, nearly every object lasts until the end.
        gc.set_threshold(100_000)
        atexit.register(gc.freeze)
    arguments = grammar.parse(argv)
    # Libraries log what they then raise, and an error is to be one line.
    logging.getLogger().addHandler(logging.NullHandler())
    return exits.guarded(grammar.PROGRAM, lambda: _run(arguments))


def _run(arguments: argparse.Namespace) -> int:
    command = pkgutil.resolve_name(f"scheduler_service.cmd.commands.{arguments.command}")
    if arguments.stands_alone:
        return _print(command(arguments), arguments.format)
    from scheduler_service.cmd.session import Session  # Slow to import.

    instances = [arguments.uuid] if "uuid" in arguments else getattr(arguments, "uuids", [])
    with closing(Session(arguments)) as session, session.needing_uuids(instances):
        result = command(session, arguments)
        status = _print(result, arguments.format)
    if result.is_edit and arguments.fleet:
        print("That was in memory: with --fleet, nothing is stored.", file=sys.stderr)
    return status


def _print(result: Result, form: str) -> int:
    if form == "json":
        json.dump(result.document, sys.stdout, indent=2, default=list)
        print()
    else:
        for line in result.lines():
            print(line)
    sys.stdout.flush()
    for note in result.notes:
        print(printable(note), file=sys.stderr)
    return result.status
