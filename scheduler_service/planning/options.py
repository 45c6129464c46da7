"""The options of plans. A command's flags and the API's request body are both read into these."""

from typing import Annotated, Any, Literal

from msgspec import Meta, Struct

from scheduler_service.model import edits
from scheduler_service.model.state import State

Names = Annotated[tuple[str, ...], Meta(max_length=100_000)]
Count = Annotated[int, Meta(ge=0)]
Bound = Annotated[int, Meta(ge=1)]
Minutes = Annotated[int, Meta(ge=0, le=525_600)]
Percent = Annotated[float, Meta(ge=0, le=100)]


class PlanOptions(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """The options that every plan takes."""

    max_parallel: Bound | None = None  # The most moves in a wave.
    max_per_host: Bound | None = None  # The most moves into or out of one host in a wave.
    cross_zones: bool = False  # Otherwise each instance stays in its zone.
    claim: bool = False  # A plan that is to be claimed frees no source, so it is one stage.


class HostsOptions(PlanOptions, frozen=True, kw_only=True):
    """The options of a plan for some hosts: those named, and all in these racks, zones or
    aggregates."""

    hosts: Names = ()
    racks: Names = ()
    zones: Names = ()
    aggregates: Names = ()

    def hosts_meant(self, state: State) -> list[str]:
        return edits.hosts_meant(state, self.hosts, self.racks, self.zones, self.aggregates)


class MaintenanceOptions(HostsOptions, frozen=True, kw_only=True):
    """The hosts to take down, which are all of them if none is given, and how many at a time."""

    max_down: Bound


class RelocateOptions(PlanOptions, frozen=True, kw_only=True):
    """The instance to move, and the hosts that it must not end up on."""

    uuid: str
    exclude: Names = ()


class ConsolidateOptions(PlanOptions, frozen=True, kw_only=True):
    """When to stop emptying hosts."""

    max_moves: Count | None = None
    hosts: Bound | None = None  # Empty this many, in the fewest moves.
    keep_spare: bool = False  # The hosts that stay on must be able to lose any one of them.


class RoomOptions(PlanOptions, frozen=True, kw_only=True):
    """A plain request, and how many such instances are to fit.

    With no ``count`` here or in the request, that is one, or as many as ``max_moves`` allows.
    """

    request: dict[str, Any]
    count: Bound | None = None
    max_moves: Count | None = None


class RebalanceOptions(PlanOptions, frozen=True, kw_only=True):
    """What to even out, and how hard to try."""

    by: Literal["share", "load", "ganeti"] = "share"
    max_moves: Count | None = None
    min_gain: Percent | None = None
    cooldown: Minutes = 0  # An instance that has arrived or moved this lately stays where it is.
    live_only: bool = False  # No instance is restarted, or taken off a host that is down.
