"""The commands that work on the whole fleet, its aggregates and its groups."""

from typing import Any

from scheduler_service.cmd.grammar.parts import command, group, listing, names, switch


def add_commands(top: Any) -> None:
    _fleet(group(top, "fleet", "Import, export, audit or check the whole fleet."))
    _aggregates(group(top, "aggregate", "List or edit aggregates: named sets of hosts."))
    _groups(group(top, "group", "List the groups of instances that stay together or apart."))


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


def _aggregates(aggregate: Any) -> None:
    meaning = "List the aggregates, with their hosts and metadata."
    add_filter = listing(
        aggregate, "aggregates:aggregate_list", meaning, "aggregate list --host a7"
    )
    add_filter("name", "the aggregate of this name")
    add_filter("host", "aggregates that this host is in")

    amend = command(
        aggregate,
        "aggregates:aggregate_set",
        "Create an aggregate, or change its hosts and metadata.",
        "aggregate set shop --add a7 a8 filter_tenant_id=shop",
        "aggregate set shop --remove a8 filter_tenant_id=",
    )
    amend.usage = "%(prog)s NAME [--add HOST ...] [--remove HOST ...] [KEY=VALUE ...]"
    amend.add_argument("name", metavar="NAME", help="the name of the aggregate")
    meaning = "metadata to set; KEY= removes a key, and other keys are kept"
    # With nargs="*", argparse would accept these only straight after NAME.
    settings = amend.add_argument(
        "settings", metavar="KEY=VALUE", nargs="+", default=[], help=meaning
    )
    settings.required = False
    names(amend, "--add", "HOST", "put these hosts in the aggregate")
    names(amend, "--remove", "HOST", "take these hosts out of it")

    meaning = "Remove an aggregate. Its hosts stay in the fleet."
    remove = command(aggregate, "aggregates:aggregate_remove", meaning, "aggregate remove shop")
    remove.add_argument("name", metavar="NAME", help="the name of the aggregate")


def _groups(groups: Any) -> None:
    meaning = "List the groups, and say whether each policy is met."
    add_filter = listing(groups, "fleet:group_list", meaning, "group list --health broken")
    add_filter("id", "groups with this id")
    add_filter("project_id", "the groups of this project")
    add_filter("policy", "groups with this policy, such as anti-affinity", metavar="POLICY")
    add_filter("scope", "groups whose policy is about these", choices=["host", "rack", "zone"])
    add_filter("health", "groups in this state", choices=["healthy", "unmet", "broken"])
