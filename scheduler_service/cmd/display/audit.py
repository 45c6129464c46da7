"""Formats the audit's findings and the groups as text."""

from collections.abc import Iterator, Sequence

from scheduler_service.cmd.display.tables import View, counts, table
from scheduler_service.exceptions import printable


def findings(report: View) -> Iterator[str]:
    if not report["findings"]:
        yield "The audit found nothing wrong."
        return
    kinds = ", ".join(f"{number} {kind}" for kind, number in report["counts"].items() if number)
    yield f"The audit has {counts({'findings': len(report['findings'])})}: {kinds}."
    yield ""
    width = max(len(finding["kind"]) for finding in report["findings"])
    for finding in report["findings"]:
        yield printable(f"{finding['kind']:{width}}  {finding['message']}")


def groups(views: Sequence[View]) -> Iterator[str]:
    keys = ("id", "project_id", "policy", "scope", "members", "domains", "health")
    heading = ["GROUP", "PROJECT", "POLICY", "SCOPE", "MEMBERS", "DOMAINS", "HEALTH"]
    return table(heading, ([view[key] for key in keys] for view in views))
