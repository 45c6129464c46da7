"""The views of the fleet: the overview, the list of hosts, and one host."""

from collections.abc import Iterator
from datetime import UTC, datetime
from typing import Any, Literal

from litestar import Request, Response, get
from litestar.datastructures import State
from litestar.params import FromQuery

from scheduler_service.daemon.http.page.paging import PageNumber, paged
from scheduler_service.daemon.http.page.rendering import page
from scheduler_service.daemon.http.page.survey import Survey, View
from scheduler_service.formats.lists import DecisionQuery
from scheduler_service.formats.quantities import NEARLY_FULL
from scheduler_service.manager import Manager

Flag = Literal["", "down", "overfull", "disabled", "nearly_full", "empty", "never_heard_from"]

_MOST_TILES = 240  # A larger fleet has a tile for each rack, in place of one for each host.
_MOST_RACKS = 1000  # This many are drawn for one zone by itself.
_RACKS_OF_A_ZONE = 24
_MOST_ZONES = 24
_REFUSALS = 20


@get("/", sync_to_thread=True)
def _overview(
    request: Request[Any, Any, Any],
    state: State,
    zone: FromQuery[str] = "",
    by: FromQuery[str] = "",
) -> Response[str]:
    manager: Manager = state.manager
    status, survey = manager.status(), Survey(*manager.liveness(), by)
    rows = survey.rows(zone)
    zones = survey.zones(rows)
    for each in zones[:_MOST_ZONES]:
        members = survey.rows(each["name"])
        racks = each["racks"] = survey.racks(members)
        each["rack_count"] = len(racks)
        if len(rows) <= _MOST_TILES:
            for rack in racks:
                rack["nodes"] = survey.nodes(survey.rows(each["name"], rack["name"]))
        else:
            each["racks"] = sorted(racks, key=_urgency)[: _MOST_RACKS if zone else _RACKS_OF_A_ZONE]
    return page(
        request,
        "overview",
        status=status,
        zone=zone,
        zones=zones[:_MOST_ZONES],
        other_zones=zones[_MOST_ZONES:],
        shortages=_shortages(zones),
        unplaced=list(_unplaced(manager)),
        classes=survey.classes,
        by=survey.by,
    )


def _urgency(rack: View) -> tuple[float, ...]:
    return -rack["down"] - rack["overfull"], -(rack["share"] or 0)


def _shortages(zones: list[View]) -> list[View]:
    """Return each resource of which a zone has little left on its usable hosts."""
    return [
        {"zone": zone["name"], "resource": name, **use}
        for zone in zones
        for name, use in zone["resources"].items()
        if use["free"] < (1 - NEARLY_FULL) * use["capacity"]
    ]


def _unplaced(manager: Manager) -> Iterator[View]:
    """Sum up the last hour's requests that placed nothing, by outcome. Leave out dry runs."""
    since = datetime.fromtimestamp(manager.now() - 3600, UTC)
    for outcome in ("failed", "timeout", "refused"):
        query = DecisionQuery(limit=_REFUSALS, since=since, outcome=outcome, dry_run=False)
        found = manager.decision_page(query)
        if found.entries:
            yield {"outcome": outcome, "entries": found.entries, "cut_short": bool(found.cursor)}


@get("/hosts", sync_to_thread=True)
def _hosts(
    request: Request[Any, Any, Any],
    state: State,
    name: FromQuery[str] = "",
    zone: FromQuery[str] = "",
    rack: FromQuery[str] = "",
    no_rack: FromQuery[bool] = False,
    show: FromQuery[Flag] = "",
    by: FromQuery[str] = "",
    sort: FromQuery[Literal["", "name"]] = "",
    number: PageNumber = 1,
) -> Response[str]:
    manager: Manager = state.manager
    survey = Survey(*manager.liveness(), by)
    rows = survey.rows(zone, "" if no_rack else rack.strip() or None, show, name.strip())
    rows = rows if sort else survey.worst_first(rows)
    shown, paging = paged(rows, number)
    asked = {"name": name, "zone": zone, "rack": rack, "no_rack": no_rack, "show": show}
    return page(
        request,
        "hosts",
        asked=asked | {"by": survey.by, "sort": sort},
        nodes=survey.nodes(shown),
        paging=paging,
        classes=survey.classes,
        flags=survey.flags,
    )


@get("/host", sync_to_thread=True)
def _host(
    request: Request[Any, Any, Any], state: State, name: FromQuery[str], number: PageNumber = 1
) -> Response[str]:
    nodes, node_paging = paged(state.manager.hosts(name), 1)
    claims, paging = paged(state.manager.claims(name), number)
    return page(
        request, "host", nodes=nodes, node_count=node_paging["total"], claims=claims, paging=paging
    )


VIEWS = [_overview, _hosts, _host]
