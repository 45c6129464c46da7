"""Formats the audit's findings as text."""

from collections.abc import Iterator

from scheduler_service.cmd.display.tables import View, counts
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
