"""Formats a count of capacity as text."""

from collections.abc import Iterator

from scheduler_service.cmd.display.columns import natural
from scheduler_service.cmd.display.tables import View, table, text
from scheduler_service.formats import causes, quantities
from scheduler_service.model.values import Resources


def headroom(report: View, by: str | None, size: Resources) -> Iterator[str]:
    fits = quantities.counted(report["fits"], "more instance")
    if size:
        fits += f" with {quantities.sizes(size)}"
    if report.get("cut_short"):
        yield text(f"At least {fits} would fit. The count ran out of time.")
    else:
        yield text(f"{fits} would fit.")
    if report["causes"]:
        opening = "After those, no host could take another" if report["fits"] else "No host fits"
        yield text(f"{opening}: {causes.listed(report['causes'])}.")
    if by:
        yield ""
        names = sorted(report["by"], key=natural)
        yield from table([by.upper(), "FITS"], ((name, report["by"][name]) for name in names))
