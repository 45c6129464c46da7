"""Formats the audit's findings and the groups as text."""

from collections.abc import Iterator, Sequence

from scheduler_service.cmd.display.tables import View, counts, table
from scheduler_service.exceptions import printable


def summary(by_kind: View, subject: str) -> str:
    if not (total := sum(by_kind.values())):
        return f"{subject} found nothing wrong."
    kinds = ", ".join(f"{number} {kind}" for kind, number in by_kind.items() if number)
    return f"{subject} has {counts({'findings': total})}: {kinds}."


def findings(report: View) -> Iterator[str]:
    yield summary(report["counts"], "The audit")
    if not report["findings"]:
        return
    yield ""
    width = max(len(finding["kind"]) for finding in report["findings"])
    for finding in report["findings"]:
        yield printable(f"{finding['kind']:{width}}  {finding['message']}")


def groups(views: Sequence[View]) -> Iterator[str]:
    keys = ("id", "project_id", "policy", "scope", "members", "domains", "health")
    heading = ["GROUP", "PROJECT", "POLICY", "SCOPE", "MEMBERS", "DOMAINS", "HEALTH"]
    return table(heading, ([view[key] for key in keys] for view in views))
