"""The commands that look at what was decided, or run it again."""

from typing import Any

from scheduler_service.cmd import values
from scheduler_service.cmd.grammar.parts import ALL_SOURCES, command, group, since, switch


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
    subject.add_argument("--instance", metavar="UUID", help="the decision that placed this one")
    explain.add_argument("--host", help="also say why not there, as the fleet is now")

    listing = command(
        group(top, "decision", "List the stored decisions."),
        "reasons:decision_list",
        "List the stored decisions, newest first.",
        "decision list --refused --since 2h",
        sources=(),
    )
    switch(listing, "--refused", "only those that placed nothing")
    since(listing)
    listing.add_argument(
        "--limit", type=values.at_least(1), default=1000, metavar="N", help="default: %(default)s"
    )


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
