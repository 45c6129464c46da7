"""Formats decisions and their reasons as text."""

import operator
from collections.abc import Iterator, Sequence

from scheduler_service.cmd.display import hardware
from scheduler_service.cmd.display.tables import View, fields, table
from scheduler_service.exceptions import printable
from scheduler_service.formats import causes
from scheduler_service.formats.refusals import OPENING
from scheduler_service.model.values import fold


def selection(report: View) -> Iterator[str]:
    refusal = report.get("refusal")  # An older daemon sends neither this nor ``asked``.
    yield from map(printable, [OPENING, *refusal.values()] if refusal else [report["message"]])
    if report["placements"]:
        yield ""
        columns = {"INSTANCE": "instance_uuid", "HOST": "host", "NODE": "nodename"}
        if any(placement["secondary"] for placement in report["placements"]):
            columns["SECONDARY"] = "secondary"
        columns["ALTERNATES"] = "alternates"
        rows = [[placement[key] for key in columns.values()] for placement in report["placements"]]
        more, assigned = hardware.assignments(report["placements"])
        yield from table([*columns, *more], map(operator.add, rows, assigned))
    yield ""
    keys = ("request_id", "deciding_cause" if refusal else "asked", "solver", "ignored_hints")
    yield from fields({key: report[key] for key in keys if report.get(key)})


def explanation(report: View) -> Iterator[str]:
    if report["request_id"]:
        yield from _decision(report)
    else:
        yield printable(report["message"])
    if verdict := report.get("why_not"):
        yield ""
        yield printable(verdict["message"])
        yield from _lacks("HOST", verdict)
        yield from _scores("HOST", verdict["finalists"])


def _decision(report: View) -> Iterator[str]:
    if uuid := report.get("instance_uuid"):
        where = " and ".join(report["current_hosts"])
        yield printable(f"{uuid} is on {where}." if where else f"{uuid} has no claim.")
        own = [each for each in report["placements"] if fold(each["instance_uuid"]) == fold(uuid)]
        report = {**report, "placements": own}
    yield from selection(report)
    yield ""
    asked = {key: value for key, value in report["request"].items() if key != "instance_uuids"}
    for number, part in enumerate(asked.pop("parts", ()), 1):
        asked[f"part {number}"] = {key: part[key] for key in part if key != "instance_uuids"}
    yield from fields({key: report[key] for key in ("decided_at", "driver", "hosts")} | asked)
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


def listing(report: View) -> Iterator[str]:
    keys = ("decided_at", "request_id", "outcome", "message")
    rows = ([entry[key] for key in keys] for entry in report["decisions"])
    yield from table(["DECIDED", "REQUEST", "OUTCOME", "MESSAGE"], rows)
    if report["cut_short"]:
        yield "There are older ones: raise --limit to see them."
