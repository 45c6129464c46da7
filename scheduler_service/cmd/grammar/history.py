"""The commands that look at what was decided, or run it again."""

from typing import Any

from scheduler_service.cmd import values
from scheduler_service.cmd.grammar.parts import (
    ALL_SOURCES,
    SINCE,
    WHEN,
    YES_OR_NO,
    command,
    group,
    listing,
    since,
    switch,
)


def add_commands(top: Any) -> None:
    _decisions(top)
    _shadow(top)
    _traces(top)


def _decisions(top: Any) -> None:
    explain = command(
        top,
        "reasons:explain",
        "Show why a request got its hosts, or none.",
        "explain req-5f1c",
        "explain --instance vm-42 --host a7",
        sources=ALL_SOURCES,
    )
    subject = explain.add_mutually_exclusive_group(required=True)
    meaning = "the id that select, the log and decision list show"
    subject.add_argument("request_id", metavar="REQUEST_ID", nargs="?", help=meaning)
    meaning = "an instance's uuid or name: list its decisions, and explain the one that placed it"
    subject.add_argument("--instance", metavar="UUID", help=meaning)
    explain.add_argument(
        "--host", help="also say why it did not go to this host, as the fleet is now"
    )

    add_filter = listing(
        group(top, "decision", "List the stored decisions."),
        "reasons:decision_list",
        "List the stored decisions, newest first.",
        "decision list --refused --dry-run no --since 2h",
        "decision list --name web-3",
        "decision list --project shop --cause MEMORY_MB --format csv",
        sources=(),
        limit=1000,
    )
    add_filter("instance_uuid", "those about the instance with this uuid")
    add_filter("name", "those about instances that have or had this name")
    add_filter("project_id", "those for this project")
    add_filter("request_id", "those with this request id", metavar="ID")
    operations = ["create", "move", "resize", "rebuild"]
    add_filter("operation", "requests to do this", choices=operations)
    outcomes = ["placed", "refused", "timeout", "failed"]
    add_filter("outcome", "those that ended in this way", choices=outcomes)
    add_filter("refused", "those that placed nothing", is_in_query=False, action="store_true")
    add_filter("cause", "refusals that this cause decided, such as MEMORY_MB")
    add_filter("dry_run", "dry runs, or with no, only real requests", **YES_OR_NO)
    add_filter("since", SINCE, is_in_query=False, **WHEN)


def _shadow(top: Any) -> None:
    report = command(
        group(top, "shadow", "Compare our decisions with nova-scheduler's."),
        "shadow:shadow_report",
        "Sum up a shadow run and its differences.",
        "shadow report --since 7d",
        sources=(),
    )
    since(report)
    meaning = "the most differences to list (default: %(default)s)"
    report.add_argument("--limit", type=values.at_least(0), default=1000, metavar="N", help=meaning)


def _traces(top: Any) -> None:
    trace = group(top, "trace", "Export the stored workload.")
    meaning = "Print the stored selections and releases as a trace, for replay."
    since(command(trace, "traces:trace_export", meaning, "trace export --since 7d", sources=()))

    replay = command(
        top,
        "traces:replay",
        "Run a trace on a fleet file, and sum up the outcome.",
        "replay trace.jsonl --fleet fleet.yaml --overlay packing.conf",
    )
    add = replay.add_argument
    add("trace", metavar="TRACE", help="a file from trace export, or - for stdin")
    meaning = "the seed of any random choice (default: %(default)s)"
    add("--seed", type=values.at_least(0), default=0, metavar="N", help=meaning)
    for flag, what in (("--overlay", "changes to the"), ("--compare", "a whole other")):
        text = f"also try {what} configuration; may be repeated"
        add(flag, action="append", default=[], metavar="OTHER.conf", help=text)
    add("--plot", metavar="FILE", help="draw the outcome, as PNG, SVG or PDF")
    switch(replay, "--confirm", "confirm each claim at once, so that it is not I/O load")
