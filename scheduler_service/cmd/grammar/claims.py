"""The ``claim`` commands."""

from typing import Any

from scheduler_service.cmd.grammar.parts import command, group, listing, place_filters, switch


def add_commands(top: Any) -> None:
    claim = group(top, "claim", "List or change claims: the room that instances hold on hosts.")
    _list(claim)
    _import(claim)
    _settling(claim)


def _list(claim: Any) -> None:
    add_filter = listing(
        claim,
        "claims:claim_list",
        "List the claims. A moving instance has two.",
        "claim list --host a7",
        "claim list --project shop --sort memory:desc",
    )
    add_filter("host", "claims that this host runs or mirrors")
    place_filters(add_filter, "claims on hosts")
    add_filter("instance_uuid", "the claims of the instance with this uuid")
    add_filter("name", "the claims of instances with this name")
    add_filter("project_id", "the claims of this project")
    add_filter("state", "claims in this state", choices=["pending", "confirmed"])


def _import(claim: Any) -> None:
    meaning = "Claim room for the instances that a spreadsheet lists, all or nothing."
    load = command(claim, "imports:claim_import", meaning, "claim import vms.xlsx --dry-run")
    meaning = "a spreadsheet of instances (CSV or .xlsx), or - for stdin"
    load.add_argument("file", metavar="FILE", help=meaning)
    switch(load, "--dry-run", "list what would change, and change nothing")


def _settling(claim: Any) -> None:
    meaning = "List the claims that their hosts no longer report."
    audit = command(claim, "claims:claim_audit", meaning, "claim audit --fix")
    switch(audit, "--fix", "release those claims")
    for action, meaning in (
        ("confirm", "Keep the pending claims of these instances for good."),
        ("renew", "Start the time of these instances' pending claims again."),
        ("revert", "Drop the pending claims of these instances, and keep any confirmed ones."),
        ("release", "Drop all the claims of these instances."),
    ):
        parser = command(claim, f"claims:claim_{action}", meaning, f"claim {action} vm-42")
        parser.add_argument("uuids", metavar="UUID", nargs="+", help="the id of an instance")
