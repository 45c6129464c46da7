"""Formats decisions and their reasons as text."""

import operator
from collections.abc import Iterator, Sequence

from scheduler_service.cmd.display import columns, hardware, lists
from scheduler_service.cmd.display.tables import View, fields, table, warning
from scheduler_service.exceptions import printable
from scheduler_service.formats import causes
from scheduler_service.formats.refusals import OPENING
from scheduler_service.model.values import fold

_IN_A_TIMELINE = ("decided_at", "operation", "outcome", "result", "sizes", "request_id")
_SAID_ALREADY = ("instance_uuids", "resources", "num_instances")


def selection(report: View) -> Iterator[str]:
    refusal = report.get("refusal")  # An older daemon sends neither this nor ``asked``.
    yield from map(printable, [OPENING, *refusal.values()] if refusal else [report["message"]])
    if report["placements"]:
        yield ""
        yield from _placements(report["placements"])
    yield ""
    keys = ("deciding_cause" if refusal else "asked", "request_id", "dry_run", "solver")
    yield from fields({key: report[key] for key in keys if report.get(key)})


def _placements(placements: Sequence[View]) -> Iterator[str]:
    titles = {"INSTANCE": "instance_uuid", "HOST": "host"}
    if any(placement["nodename"] != placement["host"] for placement in placements):
        titles["NODE"] = "nodename"
    if any(placement["secondary"] for placement in placements):
        titles["MIRRORED ON"] = "secondary"
    titles["ALTERNATES"] = "alternates"
    rows = [[placement[key] for key in titles.values()] for placement in placements]
    more, assigned = hardware.assignments(placements)
    return table([*titles, *more], map(operator.add, rows, assigned))


def explanation(report: View) -> Iterator[str]:
    if "instance_uuid" in report:
        yield from _instance(report)
    else:
        yield from _decision(report)
    if verdict := report.get("why_not"):
        yield ""
        yield printable(verdict["message"])
        yield from _lacks("HOST", verdict)
        yield from _scores("HOST", verdict["finalists"])


def _instance(report: View) -> Iterator[str]:
    uuid, where = report["instance_uuid"], " and ".join(report["current_hosts"])
    if not report["request_id"]:
        yield printable(report["message"])
    else:
        yield printable(f"{uuid} is on {where}." if where else f"{uuid} has no claim.")
    if history := report.get("history"):  # An older daemon sends none.
        yield from ("", f"Its {'latest ' * report['history_cut_short']}decisions, oldest first:")
        shown = [columns.named(lists.decisions(), name) for name in _IN_A_TIMELINE]
        yield from columns.table(shown, history)
    if report["request_id"]:
        yield from ("", "The decision that put it there:" if where else "Its last decision:")
        own = [each for each in report["placements"] if fold(each["instance_uuid"]) == fold(uuid)]
        yield from _decision({**report, "placements": own})


def _decision(report: View) -> Iterator[str]:
    yield from selection(report)
    yield from map(warning, report.get("warnings", ()))
    yield ""
    asked = {key: value for key, value in report["request"].items() if key not in _SAID_ALREADY}
    for number, part in enumerate(asked.pop("parts", ()), 1):
        asked[f"part {number}"] = {key: part[key] for key in part if key != "instance_uuids"}
    keys = ["decided_at", "operation", "names", "from_hosts", "driver"]
    keys += ["instance_uuids"] * (not report["placements"])
    facts = {key: report[key] for key in keys if report.get(key)}
    yield from fields(facts | {"hosts_considered": report["hosts"]} | asked)
    yield from reasons(report)


def reasons(report: View) -> Iterator[str]:
    """Yield the tables of a decision's causes, its nearest miss and its best-scoring hosts."""
    if report["causes"]:
        yield ""
        rows = ((cause, causes.counted(cause, lost)) for cause, lost in report["causes"].items())
        yield from table(["CAUSE", "HOSTS RULED OUT"], rows)
    if miss := report["nearest_miss"]:
        yield from _lacks("NEAREST MISS", miss)
    yield from _scores("FINALIST", report["finalists"])


def _lacks(title: str, miss: View) -> Iterator[str]:
    if rows := [(miss["host"], cause, lack) for cause, lack in miss["lacks"].items()]:
        yield ""
        yield from table([title, "CAUSE", "WHY"], rows)


def _scores(title: str, finalists: Sequence[View]) -> Iterator[str]:
    if finalists:
        yield ""
        weighers = [name.removesuffix("Weigher") for name in finalists[0]["scores"]]
        scores = [(f["host"], f["score"], *f["scores"].values()) for f in finalists]
        yield from table([title, "SCORE", *weighers], scores)
        yield ""
        meanings = map(causes.weighs, finalists[0]["scores"])
        yield from table(["WEIGHER", "MEANING"], zip(weighers, meanings, strict=True))
