"""The limits and cross-references that the JSON and text forms of a cluster share."""

from collections.abc import Iterable, Sequence
from typing import Annotated, Any

from msgspec import Meta

from scheduler_service.exceptions import InvalidRequest
from scheduler_service.formats.files import MIB
from scheduler_service.ganeti.hail.records import NO_NODE, Template

MAX_FILE_BYTES = 256 * MIB
MAX_GROUPS = 1000
MAX_NODES = 20_000
MAX_INSTANCES = 500_000
MAX_TAGS = 4096  # As in Ganeti.

Size = Annotated[int, Meta(ge=0, le=2**40)]  # The bound keeps a cluster's totals within 64 bits.
Spare = Annotated[int, Meta(ge=-(2**40), le=2**40)]  # An overcommitted node has less than none.
Ratio = Annotated[float, Meta(ge=1e-6, le=1e6)]


class Positions(dict[str, int]):
    """Maps each name to its index in a list of groups, nodes or instances."""

    def __init__(self, kind: str, names: Iterable[str] = ()) -> None:
        super().__init__((name, position) for position, name in enumerate(names))
        self._kind = kind

    def add(self, name: str, place: str) -> None:
        if name in self:
            raise InvalidRequest(f"{place}: {self._kind} {name} is listed twice")
        self[name] = len(self)

    def find(self, name: str, place: str) -> int:
        if name not in self:
            raise InvalidRequest(f"{place}: unknown {self._kind} {name}")
        return self[name]


def node_fields(
    names: Sequence[str], template: Template, nodes: Positions, place: str
) -> dict[str, int]:
    """Return an instance's ``primary`` and ``secondary``. Only a drbd instance has a secondary."""
    rows = [nodes.find(name, place) for name in names]
    if template != "drbd":
        return {"primary": rows[0], "secondary": NO_NODE}
    if len(rows) < 2 or rows[0] == rows[1]:
        raise InvalidRequest(f"{place}: a drbd instance needs a secondary other than its primary")
    return {"primary": rows[0], "secondary": rows[1]}


def first_of_each_key(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """Build a JSON object in which the first value of a repeated key wins, as in hail.

    Some of Ganeti's own messages give a key twice.
    """
    members = dict(pairs)
    members.update(reversed(pairs))
    return members
