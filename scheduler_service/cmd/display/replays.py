"""Formats the summaries of replays as a table, with a column for each configuration."""

from collections.abc import Iterator, Mapping
from typing import Any

from scheduler_service.cmd.display.tables import View, table
from scheduler_service.exceptions import printable


def side_by_side(reports: Mapping[str, View]) -> Iterator[str]:
    summaries = {name: report["summary"] for name, report in reports.items()}
    causes = list(dict.fromkeys(c for each in summaries.values() for c in each["refused_by_cause"]))
    columns = [dict(_figures(summary, causes)) for summary in summaries.values()]
    rows = ([label, *(column.get(label) for column in columns)] for label in columns[0])
    yield from table(["", *summaries], rows)
    for name, report in list(reports.items())[1:]:
        yield ""
        yield from _differences(name, report)
    for name, summary in summaries.items():
        if first := summary["first_refusal"]:
            yield ""
            yield printable(f"First refusal under {name}, line {first['line']}: {first['message']}")


def _differences(name: str, report: View) -> Iterator[str]:
    if not report["differences"]:
        yield printable(f"No option differs under {name}.")
        return
    yield printable(f"Options that differ under {name}:")
    rows = (each.values() for each in report["differences"])
    yield from table(["OPTION", "IN FORCE", "TRIED"], map(list, rows))
    if not report["overlay"]:
        yield "That file replaces the whole configuration. With --overlay, it would only amend it."


def _figures(summary: View, causes: list[str]) -> Iterator[tuple[str, Any]]:
    yield "Driver", summary["driver"]
    yield "Requests placed", f"{summary['placed']} of {summary['requests']}"
    yield "Instances placed", f"{summary['instances_placed']} of {summary['instances']}"
    yield "Refused", summary["refused"]
    for cause in causes:
        yield f"  for {cause}", summary["refused_by_cause"].get(cause, 0)
    yield "Out of time", summary["timed_out"]
    yield "Placed before a refusal", (summary["first_refusal"] or {}).get("placed_before")
    yield "Hosts in use", f"{summary['hosts_in_use']} of {summary['hosts']}"
    for name, use in summary["resources"].items():
        yield f"{name} used", f"{use['used'] / use['capacity']:.1%}"
        yield f"{name} stranded", f"{summary['stranded'][name] / use['capacity']:.1%}"
        yield f"{name} imbalance", f"{summary['balance'][name]:.1%}"
