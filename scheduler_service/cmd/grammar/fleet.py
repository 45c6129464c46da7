"""The commands that work on the whole fleet, its aggregates and its groups."""

from typing import Any

from scheduler_service.cmd.grammar.parts import command, group, switch


def add_commands(top: Any) -> None:
    _fleet(group(top, "fleet", "Import, export, audit or check the whole fleet."))
    groups = group(top, "group", "List the groups of instances.")
    meaning = "List the groups, and say whether each policy is met."
    command(groups, "fleet:group_list", meaning, "group list")


def _fleet(fleet: Any) -> None:
    load = command(
        fleet,
        "imports:fleet_import",
        "Add or update what a file lists, all or nothing.",
        "fleet import hosts.csv --dry-run",
        "fleet import fleet.yaml --prune",
    )
    meaning = "a spreadsheet of hosts (CSV or .xlsx) or a fleet file, or - for stdin"
    load.add_argument("file", metavar="FILE", help=meaning)
    switch(load, "--dry-run", "list what would change, and change nothing")
    switch(load, "--prune", "remove what is not listed, of each kind that the file lists")
    switch(load, "--force", "prune even hosts that hold claims, and release those")

    command(fleet, "fleet:fleet_export", "Print the fleet as a fleet file.", "fleet export")
    meaning = "Find what is wrong with the fleet now, and say what to do."
    command(fleet, "fleet:fleet_audit", meaning, "fleet audit")

    meaning = "Find the single losses that could not be absorbed."
    check = command(fleet, "plans:fleet_check", meaning, "fleet check --lose rack")
    meaning = "what to suppose lost, one at a time (default: host)"
    check.add_argument("--lose", choices=["host", "rack", "zone"], default="host", help=meaning)
    switch(check, "--cross-zones", "let instances restart outside their zones")
