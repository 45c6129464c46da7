"""Formats a host's cells and devices, and an instance's assignment, as text."""

from collections.abc import Iterator, Sequence

from scheduler_service.cmd.display.tables import View, table, text, use
from scheduler_service.model.values import MEMORY_MB

KEYS = ("numa", "devices")


def host(node: View) -> Iterator[str]:
    if cells := node.get("numa"):
        heading = ["CELL", "SOCKET", "MEMORY", "SHARED", "VCPUS", "DEDICATED", "PINNED"]
        keys = ("shared_cpus", "shared_vcpus", "dedicated_cpus", "pinned_cpus")
        rows = (
            [
                *(cell["id"], cell["socket"], use(MEMORY_MB, cell["memory_mb"])),
                *(cell[key] for key in keys),
                [f"{size} {text(pages)}" for size, pages in cell["huge_pages"].items()],
            ]
            for cell in cells
        )
        yield from table([*heading, "HUGE PAGES"], rows)
        yield ""
    if devices := node.get("devices"):
        heading = ["DEVICE", "TYPE", "MODEL", "CELL", "SLOTS"]
        yield from table(heading, (list(device.values()) for device in devices))
        yield ""


def assignments(views: Sequence[View]) -> tuple[list[str], list[list[str]]]:
    """Return a heading and each view's entry under it. All are empty if none has an assignment."""
    if not any(view.get("assignment") for view in views):
        return [], [[] for _ in views]
    return ["ASSIGNMENT"], [[summary(view.get("assignment") or {})] for view in views]


def summary(assignment: View) -> str:
    """Return, for example, ``cell 0 CPUs 2-3; 0000:3b:00.0 x1``."""
    cells = [
        f"cell {cell['id']}" + (f" CPUs {cell['pinned_cpus']}" if cell["pinned_cpus"] else "")
        for cell in assignment.get("cells", ())
    ]
    devices = [f"{each['address']} x{each['slots']}" for each in assignment.get("devices", ())]
    return "; ".join(cells + devices)
