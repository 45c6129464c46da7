"""Results as lines of text. Nothing is cut short or wrapped, so that ids can be copied."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from scheduler_service.exceptions import printable
from scheduler_service.model.values import DISK_GB, MEMORY_MB, VCPU

View = Mapping[str, Any]


def _text(value: Any) -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, float):
        return f"{value:.4f}".rstrip("0").rstrip(".")
    if isinstance(value, Mapping):
        if value.keys() == {"capacity", "used"}:
            return f"{value['used']}/{value['capacity']}"
        value = [f"{key}={_text(item)}" for key, item in value.items()]
    if isinstance(value, list):
        return ", ".join(map(_text, value)) or "-"
    return "-" if value is None else printable(str(value))


def _aligned(rows: Iterable[Sequence[Any]]) -> Iterator[str]:
    cells = [[_text(value) for value in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for row in cells:
        yield "  ".join(map(str.ljust, row, widths)).rstrip()


def table(heading: Sequence[str], rows: Iterable[Sequence[Any]]) -> Iterator[str]:
    return _aligned([heading, *rows])


def fields(view: View) -> Iterator[str]:
    return _aligned(
        (f"{key.replace('_', ' ').capitalize()}:", value) for key, value in view.items()
    )


def counts(numbers: Mapping[str, int]) -> str:
    return ", ".join(
        f"{n} {kind.removesuffix('s') if n == 1 else kind}" for kind, n in numbers.items()
    )


def status(report: View) -> Iterator[str]:
    yield from fields({key: value for key, value in report.items() if key != "resources"})
    if resources := report["resources"].items():
        yield ""
        rows = [(name, use["used"], use["free"], use["capacity"]) for name, use in resources]
        yield from table(["RESOURCE", "USED", "FREE", "CAPACITY"], rows)


def selection(report: View) -> Iterator[str]:
    yield printable(report["message"])
    if report["placements"]:
        yield ""
        columns = {"INSTANCE": "instance_uuid", "HOST": "host", "NODE": "nodename"}
        if any(placement["secondary"] for placement in report["placements"]):
            columns["SECONDARY"] = "secondary"
        columns["ALTERNATES"] = "alternates"
        rows = [[placement[key] for key in columns.values()] for placement in report["placements"]]
        yield from table(list(columns), rows)
    yield ""
    yield from fields(
        {key: report[key] for key in ("request_id", "solver", "ignored_hints") if report[key]}
    )


def explanation(report: View) -> Iterator[str]:
    yield from selection(report)
    yield ""
    asked = {key: value for key, value in report["request"].items() if key != "instance_uuids"}
    for number, part in enumerate(asked.pop("parts", ()), 1):
        asked[f"part {number}"] = {key: part[key] for key in part if key != "instance_uuids"}
    yield from fields({key: report[key] for key in ("decided_at", "driver", "hosts")} | asked)
    yield from reasons(report)


def reasons(report: View) -> Iterator[str]:
    if report["causes"]:
        yield ""
        yield from table(["CAUSE", "HOSTS LOST"], report["causes"].items())
    if miss := report["nearest_miss"]:
        yield ""
        rows = [(miss["host"], cause, lack) for cause, lack in miss["lacks"].items()]
        yield from table(["NEAREST MISS", "CAUSE", "WHY"], rows)
    if finalists := report["finalists"]:
        yield ""
        weighers = [name.removesuffix("Weigher") for name in finalists[0]["scores"]]
        scores = [(f["host"], f["score"], *f["scores"].values()) for f in finalists]
        yield from table(["FINALIST", "SCORE", *weighers], scores)


def hosts(views: Sequence[View]) -> Iterator[str]:
    classes = (VCPU, MEMORY_MB, DISK_GB)
    rows = (
        [
            *(view[key] for key in ("host", "node", "enabled", "up", "availability_zone", "racks")),
            view["instances"],
            *(view["resources"].get(name) for name in classes),
        ]
        for view in views
    )
    return table(["HOST", "NODE", "ENABLED", "UP", "ZONE", "RACKS", "INSTANCES", *classes], rows)


def host(nodes: Sequence[View], held: Sequence[View]) -> Iterator[str]:
    for node in nodes:
        yield from fields(node)
        yield ""
    yield from claims(held)


def claims(views: Sequence[View]) -> Iterator[str]:
    rows = (
        [
            view["instance_uuid"],
            view["host"] + (f" (mirrored on {view['secondary']})" if view["secondary"] else ""),
            view["state"] + " (unreported)" * view["unreported"],
            view["expires_at"],
            view["project_id"],
            view["group"] and view["group"]["id"],
            view["resources"],
        ]
        for view in views
    )
    return table(["INSTANCE", "HOST", "STATE", "LAPSES", "PROJECT", "GROUP", "RESOURCES"], rows)


def _lost(causes: Mapping[str, int]) -> str:
    return ", ".join(f"{number} to {cause}" for cause, number in causes.items())


def headroom(report: View) -> Iterator[str]:
    if report.get("cut_short"):
        yield f"At least {report['fits']} more fit. The count ran out of time."
        return
    yield f"{report['fits']} more would fit."
    if report["causes"]:
        yield ""
        yield from table(["THEN SHORT OF", "HOSTS"], report["causes"].items())


def plan(report: View, to_claim: bool) -> Iterator[str]:
    moves, unplaced = report["moves"], report["unplaced"]
    size = counts({"moves": len(moves), "waves": moves[-1]["wave"]}) if moves else "No moves"
    before, after = (_text(report[key]) for key in ("score_before", "score_after"))
    yield f"{size}. The score goes from {before} to {after}; lower is better."
    if moves:
        yield (
            "The destinations are claimed." if to_claim and not unplaced else "Nothing is claimed."
        )
        yield ""
        keys = ("wave", "instance_uuid", "role", "from", "to")
        rows = ([move[key] for key in keys] for move in moves)
        yield from table(["WAVE", "INSTANCE", "ROLE", "FROM", "TO"], rows)
    if unplaced:
        yield ""
        rows = ([entry["instance_uuid"], _lost(entry["causes"])] for entry in unplaced)
        yield from table(["CANNOT MOVE", "HOSTS LOST"], rows)


def losses(report: View, scope: str) -> Iterator[str]:
    if report["survives"]:
        yield f"The fleet can absorb the loss of any one {scope}."
        return
    yield f"The fleet cannot absorb the loss of {counts({f'{scope}s': len(report['failing'])})}."
    yield ""
    rows = (
        (loss["lost"], entry["instance_uuid"], _lost(entry["causes"]))
        for loss in report["failing"]
        for entry in loss["unplaced"]
    )
    yield from table([scope.upper(), "LEFT WITH NO HOST", "HOSTS LOST"], rows)
