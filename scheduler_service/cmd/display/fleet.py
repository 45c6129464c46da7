"""Formats hosts, claims and the fleet's totals as text."""

from collections.abc import Iterator, Mapping, Sequence

from scheduler_service.cmd.display import audit as audit_display
from scheduler_service.cmd.display import columns, hardware, lists
from scheduler_service.cmd.display.tables import (
    View,
    counts,
    fields,
    resource_title,
    table,
    warning,
)
from scheduler_service.formats import quantities
from scheduler_service.model.values import DISK_GB, MEMORY_MB, VCPU

_TABLED = ("resources", "zones", "warnings", "audit")


def status(report: View) -> Iterator[str]:
    nodes, held = report["hosts"], report["claims"]
    states = ", ".join(f"{nodes[state]:,} {state}" for state in ("up", "down", "disabled"))
    totals = {
        "hosts": f"{nodes['total']:,} ({states})",
        "claims": ", ".join(f"{number:,} {state}" for state, number in held.items()),
    }
    yield from fields({key: value for key, value in report.items() if key not in _TABLED} | totals)
    if report["resources"]:
        yield ""
        yield from _resources(report["resources"])
    if len(zones := report.get("zones", ())) > 1:
        yield ""
        yield from _zones(zones)
    if warnings := report.get("warnings"):  # An older daemon sends none.
        yield ""
        yield from (warning(each["message"]) for each in warnings)
    if not nodes["total"]:
        yield from (
            "",
            "The fleet has no hosts yet. Add some with `scheduler-manage fleet import`.",
        )
    elif latest := report.get("audit"):
        yield ""
        yield audit_display.summary(latest["counts"], f"The audit at {latest['audited_at']}")


def _resources(stocks: Mapping[str, View]) -> Iterator[str]:
    keys = ("used", "free", "capacity")
    rows = (
        [resource_title(name), *(quantities.rounded(name, stock[key]) for key in keys)]
        for name, stock in stocks.items()
    )
    return table(["RESOURCE", "USED", "FREE", "CAPACITY"], rows)


def _zones(zones: View) -> Iterator[str]:
    def free(zone: View, name: str) -> str:
        return quantities.rounded(name, zone["resources"].get(name, {}).get("free", 0))

    classes = (VCPU, MEMORY_MB, DISK_GB)
    rows = (
        [name, zones[name]["usable_hosts"], *(free(zones[name], each) for each in classes)]
        for name in sorted(zones, key=columns.natural)
    )
    return table(["ZONE", "USABLE HOSTS", *(f"FREE {resource_title(c)}" for c in classes)], rows)


def hosts(views: Sequence[View]) -> Iterator[str]:
    return _usual_table(lists.hosts(views), views)


def claims(views: Sequence[View]) -> Iterator[str]:
    return _usual_table(lists.claims(views), views)


def _usual_table(offered: Sequence[columns.Column], views: Sequence[View]) -> Iterator[str]:
    return columns.table(columns.by_default(offered, views), views)


def host(nodes: Sequence[View], held: Sequence[View]) -> Iterator[str]:
    for node in nodes:
        facts = {key: node[key] for key in node if key not in (*hardware.KEYS, "resources")}
        if reserve := facts.pop("failover_memory_mb"):
            facts["kept_for_failover"] = quantities.amount(MEMORY_MB, reserve)
        yield from fields(facts)
        yield ""
        stocks = node["resources"].items()
        yield from _resources({n: s | {"free": s["capacity"] - s["used"]} for n, s in stocks})
        yield ""
        yield from hardware.host(node)
    yield from claims(held) if held else ["No instance holds a claim on this host."]


def audit(found: Sequence[View], released: bool) -> Iterator[str]:
    if not found:
        yield "No claim is missing from its host's last complete report."
        return
    advice = "Released." if released else "Give --fix to release them."
    yield f"Complete reports have left out {counts({'claims': len(found)})}. {advice}"
    yield ""
    yield from claims(found)


def changes(message: str, entries: Sequence[View]) -> Iterator[str]:
    yield message
    rows = [
        [entry["action"], entry["kind"], entry["name"], *detail]
        for entry in entries
        for detail in [(key, *change.values()) for key, change in entry["fields"].items()]
        or [("", "", "")]
    ]
    if rows:
        yield ""
        yield from table(["ACTION", "KIND", "NAME", "FIELD", "FROM", "TO"], rows)
