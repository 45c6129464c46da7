"""The commands and flags of ``scheduler-manage``."""

import argparse
from argparse import ArgumentParser
from collections.abc import Sequence
from functools import partial
from typing import Any

from scheduler_service.cmd import exits, iallocator, values

PROGRAM = "scheduler-manage"

# A command works on the database, unless one of these flags gives it another source.
_ALL_SOURCES = ("fleet", "rpc")


def parse(argv: Sequence[str] | None) -> argparse.Namespace:
    parser = exits.Parser(prog=PROGRAM, description="Inspect and steer the scheduler.")
    parser.add_version()
    _add_shared_flags(parser, "config_file", ())
    top = parser.add_subparsers(required=True, metavar="COMMAND")
    for add_commands in (
        _upkeep,
        _placing,
        _reasons,
        _fleet,
        _hosts,
        _groups,
        _claims,
        _plans,
        _traces,
    ):
        add_commands(top)

    defaults = argparse.Namespace(config_file=[], format="table", fleet=None, rpc=False)
    arguments = parser.parse_args(argv, defaults)
    arguments.config_file += getattr(arguments, "later_config_file", [])
    if arguments.rpc and arguments.fleet:
        parser.error("--rpc and --fleet cannot be used together")
    for flag in _ALL_SOURCES:
        if getattr(arguments, flag) and flag not in arguments.sources:
            parser.error(f"this command does not take --{flag}")
    return arguments


def _add_shared_flags(parser: ArgumentParser, files: str, sources: Sequence[str]) -> None:
    """Add the flags that may come before or after the command.

    None has a default here, as the command's default would overwrite a value given before it.
    """

    def add(flag: str, meaning: str, **options: Any) -> None:
        shown = flag not in _ALL_SOURCES or flag in sources
        help_text = meaning if shown else argparse.SUPPRESS
        parser.add_argument(f"--{flag}", default=argparse.SUPPRESS, help=help_text, **options)

    add("config-file", "may be repeated", action="append", metavar="FILE", dest=files)
    add(
        "config-dir",
        values.FOLDER_HELP,
        action="append",
        metavar="DIR",
        dest=files,
        type=values.folder,
    )
    add("format", "how to print the result (default: table)", choices=["table", "json"])
    add("fleet", "work on this fleet file in memory, and store nothing", metavar="FILE")
    add("rpc", "ask the running service instead of the database", action="store_true")


def _group(top: Any, name: str, meaning: str) -> Any:
    return top.add_parser(name, help=meaning).add_subparsers(required=True, metavar="ACTION")


def _add(
    parent: Any, command: str, meaning: str, sources: Sequence[str] = ("fleet",)
) -> ArgumentParser:
    """Add a command, and return its parser.

    ``command`` names a function in ``commands/``, and its last word is what the user types:
    ``hosts:host_list`` adds ``list``. ``sources`` says which of ``--fleet`` and ``--rpc`` it takes.
    """
    word = command.replace(":", "_").rpartition("_")[2]
    parser = parent.add_parser(word, help=meaning, description=meaning)
    parser.set_defaults(command=command, sources=sources, stands_alone=False)
    _add_shared_flags(parser, "later_config_file", sources)
    return parser


def _switch(parser: ArgumentParser, flag: str, meaning: str) -> None:
    parser.add_argument(flag, action="store_true", help=meaning)


def _names(parser: ArgumentParser, flag: str, metavar: str, meaning: str, **more: Any) -> None:
    parser.add_argument(
        flag, action="extend", nargs="+", default=[], metavar=metavar, help=meaning, **more
    )


def _hosts_meant(parser: ArgumentParser) -> None:
    parser.add_argument("hosts", metavar="HOST", nargs="*")
    for kind in ("rack", "zone", "aggregate"):
        _names(parser, f"--{kind}", kind.upper(), f"every host in these {kind}s", dest=f"{kind}s")


def _since(parser: ArgumentParser) -> None:
    meaning = "an age, as in 2h, or a date and time"
    parser.add_argument("--since", type=values.moment, default=0.0, metavar="WHEN", help=meaning)


def _upkeep(top: Any) -> None:
    demo = _add(top, "demo:demo", "Run the whole service in one process, on a made-up fleet.", ())
    _switch(demo, "--serve", "serve the page and the API on loopback, until interrupted")
    _add(top, "upkeep:status", "Say where the database is, and sum up the fleet.", _ALL_SOURCES)
    db = _group(top, "db", "Set up or tidy the database.")
    _add(db, "upkeep:db_sync", "Create the schema, or bring it up to date.", ())
    _add(db, "upkeep:db_purge", "Drop the history that is older than decision_ttl.", ())
    config = _group(top, "config", "Check the configuration.")
    check = _add(config, "config:config_check", "Check it, and show the rules in force.", ())
    check.set_defaults(stands_alone=True)


def _placing(top: Any) -> None:
    select = _add(top, "placing:select", "Place instances, and claim their room.", _ALL_SOURCES)
    _switch(select, "--dry-run", "claim nothing")
    capacity = _add(top, "placing:capacity", "Count how many more instances fit.", _ALL_SOURCES)
    _names(capacity, "--without", "HOST", "leave these hosts out")
    meaning = "also count how many would fit in each of these"
    capacity.add_argument("--by", choices=["zone", "rack", "aggregate"], help=meaning)
    for parser in (select, capacity):
        add = parser.add_argument
        add("file", metavar="FILE", nargs="?", help="a request in JSON or YAML, or - for stdin")
        add("--vcpus", type=values.amount_of("VCPU"), metavar="N", help="for each instance")
        add("--ram", type=values.amount_of("MEMORY_MB"), metavar="MB", help="or as in 16G")
        add("--disk", type=values.amount_of("DISK_GB"), metavar="GB", help="or as in 2T")
        add("--flavor", metavar="NAME", help="in a Nova cloud, take this flavor's sizes and specs")
        add("--zone", help="only in this availability zone")
        add("--project", metavar="ID", help="on behalf of this project")
    for parser, meaning in ((select, "how many to place"), (capacity, "exit 3 if fewer fit")):
        parser.add_argument("--count", type=values.at_least(1), metavar="N", help=meaning)


def _reasons(top: Any) -> None:
    explain = _add(
        top, "reasons:explain", "Show why a request got its hosts, or none.", _ALL_SOURCES
    )
    subject = explain.add_mutually_exclusive_group(required=True)
    subject.add_argument("request_id", metavar="REQUEST_ID", nargs="?")
    subject.add_argument("--instance", metavar="UUID", help="the decision that placed this one")
    explain.add_argument("--host", help="also say why not there, as the fleet is now")
    decision = _group(top, "decision", "List the stored decisions.")
    listing = _add(decision, "reasons:decision_list", "List them, newest first.", ())
    _switch(listing, "--refused", "only those that placed nothing")
    _since(listing)
    listing.add_argument(
        "--limit", type=values.at_least(1), default=1000, metavar="N", help="default: %(default)s"
    )
    shadow = _group(top, "shadow", "Compare our decisions with nova-scheduler's.")
    report = _add(shadow, "shadow:shadow_report", "Sum up a shadow run and its differences.", ())
    _since(report)
    meaning = "the most differences to list (default: %(default)s)"
    report.add_argument("--limit", type=values.at_least(0), default=1000, metavar="N", help=meaning)


def _fleet(top: Any) -> None:
    fleet = _group(top, "fleet", "Import, export, audit or check the whole fleet.")
    load = _add(fleet, "fleet:fleet_import", "Add or update what a file lists, all or nothing.")
    load.add_argument("file", metavar="FILE", help="a fleet file or a CSV of hosts, or - for stdin")
    _switch(load, "--dry-run", "list what would change, and change nothing")
    _switch(load, "--prune", "remove what is not listed, of each kind that the file lists")
    _switch(load, "--force", "prune even hosts that hold claims, and release those")
    _add(fleet, "fleet:fleet_export", "Print the fleet as a fleet file.")
    _add(fleet, "fleet:fleet_audit", "Find what is wrong with the fleet now, and say what to do.")
    check = _add(fleet, "plans:fleet_check", "Find the single losses that could not be absorbed.")
    check.add_argument(
        "--lose", choices=["host", "rack", "zone"], default="host", help="default: host"
    )
    _switch(check, "--cross-zones", "let instances restart outside their zones")


def _groups(top: Any) -> None:
    group = _group(top, "group", "List the groups of instances.")
    _add(group, "fleet:group_list", "List the groups, and say whether each policy is met.")


def _hosts(top: Any) -> None:
    host = _group(top, "host", "List, show, change, remove or report hosts.")
    _add(host, "hosts:host_list", "List the hosts, with their state and use.")
    show = _add(host, "hosts:host_show", "Show a host's nodes and the claims on them.")
    show.add_argument("host", metavar="HOST")
    _hosts_meant(_add(host, "hosts:host_enable", "Let hosts take instances again."))
    disable = _add(host, "hosts:host_disable", "Place no more on hosts. What is there stays.")
    _hosts_meant(disable)
    disable.add_argument("--reason", metavar="TEXT", help="shown until the hosts are enabled")
    _hosts_meant(_add(host, "hosts:host_down", "Mark hosts as down, whatever they send."))
    _hosts_meant(_add(host, "hosts:host_up", "Stop forcing hosts to be down."))
    remove = _add(host, "hosts:host_remove", "Remove hosts from the fleet and its aggregates.")
    _hosts_meant(remove)
    _switch(remove, "--force", "release the claims on them too")
    report = _add(host, "hosts:host_report", "Record what a host says of itself.", _ALL_SOURCES)
    meaning = "one entry of a fleet file, or - for stdin (default: this machine)"
    report.add_argument("file", metavar="FILE", nargs="?", help=meaning)
    _switch(report, "--complete", "the file lists every instance there")
    _switch(report, "--totals-only", "keep the host's ratios, reserves and other resource classes")
    _switch(report, "--heartbeat", "send one too; the host is down once they stop")
    meaning = "where this machine keeps instances' disks (default: /)"
    report.add_argument("--disk-path", metavar="PATH", help=meaning)


def _claims(top: Any) -> None:
    claim = _group(top, "claim", "List, audit, confirm, renew, revert or release claims.")
    listing = _add(claim, "claims:claim_list", "List the claims. A moving instance has two.")
    listing.add_argument("--host", help="only the claims on this host")
    listing.add_argument("--state", choices=["pending", "confirmed"])
    audit = _add(claim, "claims:claim_audit", "List the claims that their hosts no longer report.")
    _switch(audit, "--fix", "release them")
    for command, meaning in (
        ("claims:claim_confirm", "Keep the pending claims of these instances for good."),
        ("claims:claim_renew", "Start the time of these instances' pending claims again."),
        (
            "claims:claim_revert",
            "Drop the pending claims of these instances, and keep any confirmed ones.",
        ),
        ("claims:claim_release", "Drop all the claims of these instances."),
    ):
        _add(claim, command, meaning).add_argument("uuids", metavar="UUID", nargs="+")


def _add_plan(top: Any, name: str, meaning: str) -> ArgumentParser:
    """Add a command of ``planning/commands.py``. Its arguments are named after its options."""
    parser = _add(top, f"plans:{name}", meaning)
    parser.set_defaults(command="plans:plan", plan=name)
    add = partial(parser.add_argument, type=values.at_least(1), metavar="N")
    add("--max-parallel", help="the most moves in a wave")
    add("--max-per-host", help="the most moves into or out of one host in a wave")
    _switch(parser, "--cross-zones", "let instances leave their zones")
    _switch(parser, "--claim", "hold all the destinations as pending moves, or else none")
    return parser


def _plans(top: Any) -> None:
    evacuate = _add_plan(top, "evacuate", "Plan the moves that empty hosts.")
    _hosts_meant(evacuate)
    relocate = _add_plan(top, "relocate", "Plan a move for one instance, or for its secondary.")
    relocate.add_argument("uuid", metavar="UUID")
    _names(relocate, "--exclude", "HOST", "hosts that it must not end up on")
    rebalance = _add_plan(top, "rebalance", "Plan the moves that mend the fleet and even it out.")
    meaning = "even out the hosts' used shares (the default), their loads, or Ganeti's score"
    rebalance.add_argument("--by", choices=["share", "load", "ganeti"], help=meaning)
    meaning = "make only the moves that gain this many points (default: 5)"
    rebalance.add_argument("--min-gain", type=values.percent, metavar="PERCENT", help=meaning)
    rebalance.add_argument(
        "--max-moves", type=values.at_least(0), metavar="N", help="default: no limit"
    )

    allocator = _add(top, "ganeti:iallocator", "Answer Ganeti's allocator protocol, as hail.", ())
    allocator.set_defaults(stands_alone=True)
    iallocator.add_arguments(allocator)


def _traces(top: Any) -> None:
    trace = _group(top, "trace", "Export the stored workload.")
    _since(_add(trace, "traces:trace_export", "Print the selections and releases as a trace.", ()))
    replay = _add(top, "traces:replay", "Run a trace on a fleet file, and sum up the outcome.")
    add = replay.add_argument
    add("trace", metavar="TRACE", help="JSON lines, or - for stdin")
    add("--seed", type=values.at_least(0), default=0, metavar="N", help="for any random choice")
    for flag, what in (("--overlay", "changes to the"), ("--compare", "a whole other")):
        text = f"also try {what} configuration; may be repeated"
        add(flag, action="append", default=[], metavar="OTHER.conf", help=text)
    add("--plot", metavar="FILE", help="draw the outcome, as PNG, SVG or PDF")
    _switch(replay, "--confirm", "confirm each claim at once, so that it is not I/O load")
