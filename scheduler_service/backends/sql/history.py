"""The decisions and the tombstones, which share one order: by version, and then by position."""

import heapq
import itertools
import json
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import msgspec
import sqlalchemy as sa

from scheduler_service.backends.sql import tables
from scheduler_service.backends.sql.database import CHUNK
from scheduler_service.model.decision import Decision
from scheduler_service.model.history import Event, Query, Release

Read = Callable[[sa.Executable], Sequence[Any]]

_DECISIONS_PER_ID = 20
_CLOCK_SKEW_SECONDS = 60  # Versions are in order, but the daemons' clocks only roughly so.

_decision = msgspec.json.Decoder(Decision).decode
_d, _t = tables.decisions.c, tables.tombstones.c
_NEWEST_FIRST = sa.select(_d.body).order_by(_d.version.desc(), _d.position.desc())


def of_request(read: Read, request_id: str) -> list[Decision]:
    rows = read(_NEWEST_FIRST.where(_d.request_id == request_id).limit(_DECISIONS_PER_ID))
    return [_decision(body) for [body] in rows]


def latest(read: Read, query: Query) -> Iterator[Decision]:
    """The database passes over most of what does not match, by its text."""
    statement = _NEWEST_FIRST
    if query.only_unplaced:
        statement = statement.where(~_d.body.contains('"outcome":"placed"'))
    if query.instance and query.instance.isascii():  # SQLite knows the case of no other letters.
        statement = statement.where(_d.body.icontains(json.dumps(query.instance), autoescape=True))
    for first in reversed(_pages(read, query.since)):
        rows = read(statement.where(_d.version.between(first, first + CHUNK - 1)))
        yield from filter(query.matches, (_decision(body) for [body] in rows))


def events(read: Read, since: float) -> Iterator[Event]:
    def page(table: sa.Table, first: int, what: Any, *conditions: Any) -> Sequence[Any]:
        order = (table.c.version, table.c.position)
        wanted = table.c.version.between(first, first + CHUNK - 1) & (table.c.created_at >= since)
        return read(sa.select(*order, *what).where(wanted, *conditions).order_by(*order))

    for first in _pages(read, since):
        decided = page(tables.decisions, first, (sa.literal(1), _d.body))
        gone = page(tables.tombstones, first, (sa.literal(0), _t.name), _t.kind == "instances")
        rows = heapq.merge(map(tuple, gone), map(tuple, decided))
        for (_, is_decision), run in itertools.groupby(rows, lambda row: (row[0], row[2])):
            texts = (row[-1] for row in run)
            yield from map(_decision, texts) if is_decision else [Release(tuple(texts))]


def _pages(read: Read, since: float) -> range:
    """The first version of each page. Short statements hold up neither placement nor a purge."""
    [[last]] = read(sa.select(tables.fleet.c.version))
    both = (tables.decisions, tables.tombstones)
    oldest = [version for t in both for [version] in read(sa.select(sa.func.min(t.c.version)))]
    too_old = sa.select(_d.version).where(_d.created_at < since - _CLOCK_SKEW_SECONDS)
    passed = read(too_old.order_by(_d.version.desc()).limit(1)) if since else ()
    first = passed[0][0] if passed else min(filter(None, oldest), default=last + 1)
    return range(first, last + 1, CHUNK)


def purge(connection: sa.Connection, table: sa.Table, before: float) -> int:
    """Delete in short transactions, oldest first, so that placement carries on."""
    oldest = sa.select(table.c.version, table.c.created_at).order_by(table.c.version).limit(CHUNK)
    purged = 0
    while expired := [version for version, at in connection.execute(oldest) if at < before]:
        if table is tables.tombstones:
            behind = tables.fleet.c.purged_through < expired[-1]
            connection.execute(
                tables.fleet.update().where(behind).values(purged_through=expired[-1])
            )
            connection.commit()
        due = (table.c.version <= expired[-1]) & (table.c.created_at < before)
        purged += connection.execute(table.delete().where(due)).rowcount
        connection.commit()
    return purged
