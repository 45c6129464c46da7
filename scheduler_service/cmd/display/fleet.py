"""Formats hosts, claims and the fleet's totals as text."""

from collections.abc import Iterator, Mapping, Sequence

from scheduler_service.cmd.display import audit as audit_display
from scheduler_service.cmd.display import hardware
from scheduler_service.cmd.display.tables import View, counts, fields, table, text
from scheduler_service.exceptions import printable
from scheduler_service.model.values import DISK_GB, MEMORY_MB, VCPU

_TABLED = ("resources", "zones", "warnings", "audit")
_BAR = 10


def status(report: View) -> Iterator[str]:
    yield from fields({key: value for key, value in report.items() if key not in _TABLED})
    if resources := report["resources"].items():
        yield ""
        rows = [(name, use["used"], use["free"], use["capacity"]) for name, use in resources]
        yield from table(["RESOURCE", "USED", "FREE", "CAPACITY"], rows)
    if len(zones := report.get("zones", ())) > 1:
        yield ""
        yield from _zones(zones)
    if warnings := report.get("warnings"):  # An older daemon sends none.
        yield ""
        yield from (printable(f"WARNING  {warning['message']}") for warning in warnings)
    if latest := report.get("audit"):
        yield ""
        yield audit_display.summary(latest["counts"], f"The audit at {latest['audited_at']}")


def _zones(zones: View) -> Iterator[str]:
    classes = (VCPU, MEMORY_MB, DISK_GB)
    rows = (
        [name, zone["usable_hosts"], *(zone["resources"].get(c, {}).get("free") for c in classes)]
        for name, zone in zones.items()
    )
    return table(["ZONE", "USABLE HOSTS", *(f"FREE {name}" for name in classes)], rows)


def hosts(views: Sequence[View]) -> Iterator[str]:
    classes = (VCPU, MEMORY_MB, DISK_GB)
    rows = (
        [
            *(view[key] for key in ("host", "node", "enabled", "up", "availability_zone", "racks")),
            view["instances"],
            *(_use(view["resources"].get(name)) for name in classes),
            _fullest(view["resources"]),
            view["disabled_reason"] or "",
        ]
        for view in views
    )
    reason = "REASON" if any(view["disabled_reason"] for view in views) else ""
    heading = ["HOST", "NODE", "ENABLED", "UP", "ZONE", "RACKS", "INSTANCES", *classes]
    return table([*heading, "FULLEST", reason], rows)


def _share(use: View) -> float:
    return use["used"] / max(use["capacity"], 1)


def _use(use: View | None) -> str | None:
    return f"{text(use)} {_share(use):.0%}" if use else None


def _fullest(resources: Mapping[str, View]) -> str:
    """Draw a bar for the host's fullest resource, as in ``[#####.....] VCPU``."""
    name = max(resources, key=lambda name: _share(resources[name]), default="")
    share = _share(resources[name]) if name else 0
    bar = "!" * _BAR if share > 1 else "#" * round(share * _BAR)
    return f"[{bar:.<{_BAR}}] {name if share else ''}"


def host(nodes: Sequence[View], held: Sequence[View]) -> Iterator[str]:
    for node in nodes:
        yield from fields({key: node[key] for key in node if key not in hardware.KEYS})
        yield ""
        yield from hardware.host(node)
    yield from claims(held)


def claims(views: Sequence[View]) -> Iterator[str]:
    more, assigned = hardware.assignments(views)
    rows = (
        [
            view["instance_uuid"],
            view["host"] + (f" (mirrored on {view['secondary']})" if view["secondary"] else ""),
            view["state"] + " (unreported)" * view["unreported"] + " (disputed)" * view["disputed"],
            view["expires_at"],
            view["project_id"],
            ", ".join(group["id"] for group in view["groups"]) or None,
            view["resources"],
            *assignment,
        ]
        for view, assignment in zip(views, assigned, strict=True)
    )
    return table(
        ["INSTANCE", "HOST", "STATE", "LAPSES", "PROJECT", "GROUP", "RESOURCES", *more], rows
    )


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
