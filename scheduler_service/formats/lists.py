"""Lists of hosts, claims, aggregates, groups and decisions, filtered and cut into pages.

A query's filters are named after the fields that they test. Records are chosen first, and only
those on the page are turned into JSON. A page ends with a *cursor*, which is its last record's
place in the order. So paging repeats and skips nothing, whatever else is added or removed.
"""

import bisect
import heapq
from collections.abc import Callable, Iterable, Iterator
from datetime import datetime
from typing import Annotated, Any, Literal, NamedTuple, TypeVar

import numpy as np
from msgspec import Meta, structs

from scheduler_service.formats import audit, decisions, views
from scheduler_service.formats.schema import Document, Name, Text
from scheduler_service.model.claim import Claim
from scheduler_service.model.decision import Decision, Operation
from scheduler_service.model.fleet import Fleet
from scheduler_service.model.group import Policy, Scope
from scheduler_service.model.history import Position, Query
from scheduler_service.model.host import Aggregate
from scheduler_service.model.settings import Settings
from scheduler_service.model.state import State
from scheduler_service.model.values import Bools, fold
from scheduler_service.planning.sandbox import Sandbox

Q = TypeVar("Q", bound="PageQuery")
T = TypeVar("T")
View = dict[str, Any]

# A search of claims holds up placement, so it ends its page after looking at so many instances.
_MOST_SEARCHED = 5000
_NO_LIMIT = 2**31
_Cursor = Annotated[Text, Meta(description="Where the page before this one ended.")]


class Page(NamedTuple):
    entries: list[View]
    cursor: str | None  # This is ``None`` on the last page. Otherwise give it as ``after``.


class PageQuery(Document):
    limit: Annotated[int, Meta(ge=1, le=1000, description="The most entries on a page.")] = 100
    after: _Cursor | None = None


class _PlaceQuery(PageQuery):
    host: Name | None = None
    availability_zone: Name | None = None
    rack: Name | None = None
    aggregate: Name | None = None


class HostQuery(_PlaceQuery):
    trait: Name | None = None
    enabled: bool | None = None
    up: bool | None = None


class ClaimQuery(_PlaceQuery):
    instance_uuid: Name | None = None
    name: Name | None = None
    project_id: Name | None = None
    state: Literal["confirmed", "pending"] | None = None


class AggregateQuery(PageQuery):
    name: Name | None = None
    host: Name | None = None


class GroupQuery(PageQuery):
    id: Name | None = None
    project_id: Name | None = None
    policy: Policy | None = None
    scope: Scope | None = None
    health: Literal["healthy", "unmet", "broken"] | None = None


class DecisionQuery(PageQuery):
    after: Annotated[str, Meta(pattern=r"\A[0-9]{1,15}-[0-9]{1,9}\Z")] | None = None
    since: Annotated[datetime, Meta(tz=True)] | None = None
    outcome: Literal["placed", "refused", "timeout", "failed"] | None = None
    request_id: Name | None = None
    instance_uuid: Name | None = None
    name: Annotated[Name, Meta(description="An instance's name, now or at the time.")] | None = None
    project_id: Name | None = None
    cause: Annotated[Name, Meta(description="The deciding cause of a refusal.")] | None = None
    operation: Operation | None = None
    dry_run: bool | None = None

    def search(self, named: Callable[[str], Iterable[str]]) -> Query:
        """``named`` returns the uuids of the instances that have a name now."""
        version, _, position = (self.after or "").partition("-")
        return Query(
            since=self.since.timestamp() if self.since else 0.0,
            instance=self.instance_uuid,
            outcome=self.outcome,
            request_id=self.request_id,
            project_id=self.project_id,
            name=self.name,
            bearers=tuple(named(self.name)) if self.name else (),
            cause=self.cause,
            operation=self.operation,
            dry_run=self.dry_run,
            before=(int(version), int(position)) if self.after else None,
        )


def hosts(state: State, query: HostQuery, settings: Settings, now: float) -> Callable[[], Page]:
    """Choose a page of nodes. Return a function that builds it, which does not need the state."""
    fleet = state.fleet
    chosen = _in_place(fleet, query)
    if query.trait:
        chosen &= fleet["traits"].where(tuple.__contains__, query.trait.upper())
    if query.enabled is not None:
        chosen &= fleet.enabled() == query.enabled
    if query.up is not None:
        chosen &= fleet.up(now, settings.service_down_time) == query.up
    chosen[: bisect.bisect_right(fleet.keys, query.after or "")] = False
    rows = np.flatnonzero(chosen)[: query.limit + 1].tolist()
    records, cursor = _cut([(fleet.keys[row], state.hosts[fleet.keys[row]]) for row in rows], query)
    return lambda: Page(views.hosts(records, fleet, settings, now), cursor)


def _in_place(fleet: Fleet, query: _PlaceQuery) -> Bools:
    chosen = fleet.mask(fleet.rows_of_host(query.host)) if query.host else ~fleet.mask(())
    if query.availability_zone:
        chosen &= fleet["zone"].among([query.availability_zone])
    if query.rack:
        chosen &= fleet["racks"].where(tuple.__contains__, query.rack)
    if query.aggregate:
        chosen &= fleet["aggregates"].where(_includes, query.aggregate)
    return chosen


def _includes(aggregates: tuple[Aggregate, ...], name: str) -> bool:
    return any(aggregate.name == name for aggregate in aggregates)


def claims(state: State, query: ClaimQuery) -> Page:
    """Return a page of claims, by node and then by instance.

    An instance's claims on one node stay together, so a page may exceed its limit by one or two.
    The filter ``host`` also finds the claims that the host mirrors.
    """
    entries: list[View] = []
    cursor = None
    for searched, (node, key) in enumerate(_residents(state, query)):
        instance = state.instances[key]
        found = [c for c in instance.holdings if _matches(c, node, query)]
        if searched == _MOST_SEARCHED or (found and len(entries) >= query.limit):
            return Page(entries, cursor)
        entries += [views.claim(instance, claim, state.hosts) for claim in found]
        cursor = f"{node}\n{key}"
    return Page(entries, None)


def _matches(claim: Claim, node: str, query: ClaimQuery) -> bool:
    return (
        (node == claim.node or (query.host is not None and node == claim.secondary))
        and query.state in (None, "confirmed" if claim.expires_at is None else "pending")
        and query.project_id in (None, claim.project_id)
        and (query.name is None or fold(query.name) == fold(claim.name or ""))
    )


def _residents(state: State, query: ClaimQuery) -> Iterator[tuple[str, str]]:
    """Yield the keys of each node that may have a matching claim, and of each instance there."""
    fleet = state.fleet
    chosen, named = _in_place(fleet, query), state.instances.get(fold(query.instance_uuid or ""))
    if query.instance_uuid:
        nodes = (node for claim in (named.holdings if named else ()) for node in claim.nodes)
        chosen &= fleet.mask(map(fleet.row_of.__getitem__, nodes))
    if not query.host:  # The counts below leave out what a host only mirrors.
        chosen &= (fleet.pending if query.state == "pending" else fleet.instances) > 0
    if query.project_id and not query.host:
        nodes_of_project = state.projects.get(query.project_id, ())
        chosen &= fleet.mask(map(fleet.row_of.__getitem__, nodes_of_project))
    last_node, _, last_key = (query.after or "").partition("\n")
    chosen[: bisect.bisect_left(fleet.keys, last_node)] = False
    for node in map(fleet.keys.__getitem__, np.flatnonzero(chosen)):
        keys = sorted(each.key for each in ([named] if named else state.instances_on(node)))
        yield from ((node, key) for key in keys if node != last_node or key > last_key)


def aggregates(state: State, query: AggregateQuery) -> Page:
    names: Iterable[str] = state.aggregates
    if query.host:
        names = (aggregate.name for aggregate in state.aggregates_of(query.host))
    wanted = (name for name in names if query.name in (None, name) and name > (query.after or ""))
    first = heapq.nsmallest(query.limit + 1, wanted)
    records, cursor = _cut([(name, state.aggregates[name]) for name in first], query)
    return Page(list(map(views.aggregate, records)), cursor)


def groups(sandbox: Sandbox, query: GroupQuery) -> Page:
    """Return a page of groups, by id and then by project."""
    keys = {
        cursor: (project_id, name)
        for project_id, name in sandbox.state.group_keys()
        if query.id in (None, name) and query.project_id in (None, project_id)
        if (cursor := _group_cursor(name, project_id)) > (query.after or "")
    }
    wanted = {key: getattr(query, key) for key in ("policy", "scope", "health")}
    placed = (
        (_group_cursor(view["id"], view["project_id"]), view)
        for view in audit.groups(sandbox, map(keys.__getitem__, sorted(keys)))
        if all(value in (None, view[key]) for key, value in wanted.items())
    )
    return Page(*_cut(placed, query))


def _group_cursor(name: str, project_id: str | None) -> str:
    return f"{name}\n{project_id or ''}"


def decided(found: Iterable[tuple[Position, Decision]], query: DecisionQuery) -> Page:
    """Return a page of decisions, from the results of the query's search."""
    placed = ((f"{at[0]}-{at[1]}", decisions.entry(decision)) for at, decision in found)
    return Page(*_cut(placed, query))


def everything(fetch: Callable[[Q], Page], query: Q) -> list[View]:
    """Return the entries of every page. The pages are as few as can be, so they agree in time."""
    entries, cursor = fetch(query := structs.replace(query, limit=_NO_LIMIT))
    while cursor:
        more, cursor = fetch(structs.replace(query, after=cursor))
        entries += more
    return entries


def _cut(placed: Iterable[tuple[str, T]], query: PageQuery) -> tuple[list[T], str | None]:
    """Take a page from pairs of a cursor and a record. Return its cursor too, if more follow."""
    records: list[T] = []
    last = None
    for cursor, record in placed:
        if len(records) == query.limit:
            return records, last
        records.append(record)
        last = cursor
    return records, None
