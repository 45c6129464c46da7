"""``scheduler-manage``: its arguments, and how a command's result is printed."""

import argparse
import json
import logging
import sys
from collections.abc import Callable, Sequence
from contextlib import closing
from typing import Any

from scheduler_service.cmd import commands, demo, exits
from scheduler_service.cmd.session import Result, Session


def main(argv: Sequence[str] | None = None) -> int:
    parser = _parser()
    defaults = argparse.Namespace(config_file=[], format="table", fleet=None, rpc=False)
    arguments = parser.parse_args(argv, defaults)
    arguments.config_file += getattr(arguments, "later_config_file", [])
    if arguments.rpc and arguments.fleet:
        parser.error("--rpc and --fleet cannot be used together")
    for flag in ("rpc", "fleet"):
        if getattr(arguments, flag) and flag not in arguments.sources:
            parser.error(f"this command does not take --{flag}")
    # Libraries log what they then raise, and an error is to be one line.
    logging.getLogger().addHandler(logging.NullHandler())
    return exits.guarded(parser.prog, lambda: _run(arguments))


def _run(arguments: argparse.Namespace) -> int:
    with closing(Session(arguments)) as session:
        result: Result = arguments.command(session, arguments)
    if arguments.format == "json":
        json.dump(result.document, sys.stdout, indent=2)
        print()
    else:
        for line in result.lines():
            print(line)
    return result.status


def _add_shared_flags(parser: argparse.ArgumentParser, files: str, sources: Sequence[str]) -> None:
    """These may come before the command or after it, so none has a default of its own."""

    def add(flag: str, meaning: str, **options: Any) -> None:
        shown = flag not in ("rpc", "fleet") or flag in sources
        help_text = meaning if shown else argparse.SUPPRESS
        parser.add_argument(f"--{flag}", default=argparse.SUPPRESS, help=help_text, **options)

    add("config-file", "may be repeated", action="append", metavar="FILE", dest=files)
    add("format", "how to print the result (default: table)", choices=["table", "json"])
    add("fleet", "work on this fleet file in memory, and store nothing", metavar="FILE")
    add("rpc", "ask the running service instead of the database", action="store_true")


def _parser() -> argparse.ArgumentParser:
    parser = exits.Parser(prog="scheduler-manage", description="Inspect and steer the scheduler.")
    _add_shared_flags(parser, "config_file", ())
    top = parser.add_subparsers(required=True, metavar="COMMAND")

    def group(name: str, meaning: str) -> Any:
        return top.add_parser(name, help=meaning).add_subparsers(required=True, metavar="ACTION")

    def add(
        parent: Any, name: str, command: Callable[..., Result], sources: Sequence[str] = ("fleet",)
    ) -> argparse.ArgumentParser:
        child = parent.add_parser(name, help=command.__doc__, description=command.__doc__)
        child.set_defaults(command=command, sources=sources)
        _add_shared_flags(child, "later_config_file", sources)
        return child

    anywhere = ("fleet", "rpc")
    add(top, "demo", demo.demo, ())
    add(top, "status", commands.status, anywhere)

    select = add(top, "select", commands.select, anywhere)
    select.add_argument("file", metavar="FILE", help="a request in JSON or YAML, or - for stdin")
    select.add_argument("--dry-run", action="store_true", help="claim nothing")
    add(top, "explain", commands.explain, anywhere).add_argument("request_id", metavar="REQUEST_ID")

    db = group("db", "Set up or tidy the database.")
    add(db, "sync", commands.db_sync, ())
    add(db, "purge", commands.db_purge, ())
    add(group("config", "Check the configuration."), "check", commands.config_check, ())

    fleet = group("fleet", "Import or export the whole fleet.")
    fleet_import = add(fleet, "import", commands.fleet_import)
    fleet_import.add_argument("file", metavar="FILE", help="a fleet file, or - for stdin")
    fleet_import.add_argument(
        "--prune", action="store_true", help="remove the hosts, aggregates and claims not listed"
    )
    add(fleet, "export", commands.fleet_export)

    host = group("host", "List, show, enable, disable, remove or report hosts.")
    add(host, "list", commands.host_list)
    add(host, "show", commands.host_show).add_argument("host", metavar="HOST")
    add(host, "enable", commands.host_enable).add_argument("hosts", metavar="HOST", nargs="+")
    add(host, "disable", commands.host_disable).add_argument("hosts", metavar="HOST", nargs="+")
    remove = add(host, "remove", commands.host_remove)
    remove.add_argument("hosts", metavar="HOST", nargs="+")
    remove.add_argument("--force", action="store_true", help="release the claims on them too")
    report = add(host, "report", commands.host_report, anywhere)
    report.add_argument("file", metavar="FILE", help="one entry of a fleet file, or - for stdin")
    report.add_argument("--complete", action="store_true", help="it lists every instance there")

    claim = group("claim", "List, confirm, revert or release claims.")
    claim_list = add(claim, "list", commands.claim_list)
    claim_list.add_argument("--host", help="only the claims on this host")
    claim_list.add_argument("--state", choices=["pending", "confirmed"])
    for name, command in (
        ("confirm", commands.claim_confirm),
        ("revert", commands.claim_revert),
        ("release", commands.claim_release),
    ):
        add(claim, name, command).add_argument("uuids", metavar="UUID", nargs="+")
    return parser
