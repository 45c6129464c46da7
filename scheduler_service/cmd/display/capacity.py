"""Formats a count of capacity as text."""

from collections.abc import Iterator

from scheduler_service.cmd.display.tables import View, table


def headroom(report: View, by: str | None) -> Iterator[str]:
    if report.get("cut_short"):
        yield f"At least {report['fits']} more fit. The count ran out of time."
    else:
        yield f"{report['fits']} more would fit."
    if by:
        yield ""
        yield from table([by.upper(), "FITS"], report["by"].items())
    if report["causes"]:
        yield ""
        yield from table(["THEN LOST TO", "HOSTS"], report["causes"].items())
