"""The ``host`` commands."""

from typing import Any

from scheduler_service.cmd.grammar.parts import (
    ALL_SOURCES,
    YES_OR_NO,
    command,
    group,
    hosts_meant,
    listing,
    place_filters,
    switch,
)


def add_commands(top: Any) -> None:
    host = group(top, "host", "List, show, change, remove or report hosts.")
    _looking(host)
    _changing(host)
    _report(host)


def _looking(host: Any) -> None:
    add_filter = listing(
        host,
        "hosts:host_list",
        "List the hosts, with their state and use.",
        "host list --zone east --sort fullest:desc --limit 10",
        "host list --up no",
        "host list --columns host,memory_free,PGPU --format csv",
    )
    add_filter("host", "the host of this name")
    place_filters(add_filter, "hosts")
    add_filter("trait", "hosts that have this trait")
    add_filter("enabled", "hosts that are enabled, or are not", **YES_OR_NO)
    add_filter("up", "hosts that are up, or are not", **YES_OR_NO)

    meaning = "Show a host's nodes and the claims on them."
    show = command(host, "hosts:host_show", meaning, "host show a7")
    show.add_argument("host", metavar="HOST", help="the name of the host")


def _changing(host: Any) -> None:
    meaning = "Let hosts take instances again."
    hosts_meant(command(host, "hosts:host_enable", meaning, "host enable a7 a8"))

    meaning = "Place no more on hosts. What is there stays."
    example = "host disable --rack r3 --reason 'new switch'"
    disable = command(host, "hosts:host_disable", meaning, example)
    hosts_meant(disable)
    disable.add_argument("--reason", metavar="TEXT", help="shown until the hosts are enabled")

    meaning = "Mark hosts as down, whatever they send."
    hosts_meant(command(host, "hosts:host_down", meaning, "host down a7"))
    hosts_meant(command(host, "hosts:host_up", "Stop forcing hosts to be down.", "host up a7"))

    meaning = "Remove hosts from the fleet and its aggregates."
    remove = command(host, "hosts:host_remove", meaning, "host remove a7")
    hosts_meant(remove)
    switch(remove, "--force", "release the claims on them too")


def _report(host: Any) -> None:
    report = command(
        host,
        "hosts:host_report",
        "Record what a host says of itself.",
        "host report --heartbeat --rpc",
        "host report --libvirt --rpc",
        "host report a7.json --complete",
        sources=ALL_SOURCES,
    )
    meaning = "one entry of a fleet file, or - for stdin (default: this machine)"
    report.add_argument("file", metavar="FILE", nargs="?", help=meaning)
    meaning = "also report the cells, devices and instances that libvirt knows (default: %(const)s)"
    report.add_argument("--libvirt", nargs="?", const="qemu:///system", metavar="URI", help=meaning)
    switch(report, "--complete", "the file lists every instance there")
    switch(report, "--totals-only", "keep the host's ratios, reserves and other resource classes")
    switch(report, "--heartbeat", "send a heartbeat too; the host is down once they stop")
    meaning = "where this machine keeps instances' disks (default: /)"
    report.add_argument("--disk-path", metavar="PATH", help=meaning)
