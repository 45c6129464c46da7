"""Stores decisions, searches them by their indexed columns, and purges the old ones."""

import heapq
import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import sqlalchemy as sa
from oslo_log import log

from scheduler_service.backends.base import DecisionLog
from scheduler_service.backends.sql import decision_records, tables
from scheduler_service.backends.sql.database import CHUNK, Database, chunks, retried, write
from scheduler_service.backends.sql.formats import Unreadable
from scheduler_service.model.decision import Decision
from scheduler_service.model.history import Event, Position, Query, Release
from scheduler_service.model.values import fold

LOG = log.getLogger(__name__)

_DECISIONS_PER_ID = 20
_UNPLACED = ("refused", "timeout", "failed")
_NEIGHBOURS = 200  # Clocks differ, so this many rows around a moment may be out of order.
_FIRST_PAGE = 25  # Most searches want only the newest few.
_PIECE = 250_000  # A longer body is stored in pieces of this many characters, one to a row.
_RECEIPT_SECONDS = 3600  # This is longer than the broker keeps a worker's fanout queue.

ADD = tables.history.insert()
_h, _t, _first = tables.history.c, tables.tombstones.c, tables.history.alias("first_member")
_IS_DECISION = _h.kind == "decision"
_NEWEST_FIRST = (
    sa.select(_h.version, _h.position, _first.c.body)
    .where(_first.c.version == _h.version, _first.c.position == _h.position, _first.c.member == 0)
    .where(_IS_DECISION)
    .order_by(_h.version.desc(), _h.position.desc())
)


def rows_of(decision: Decision, stamp: dict[str, Any]) -> Iterator[dict[str, Any]]:
    """Return a decision's rows: one for each instance, or for each project if it names none."""
    request, cause = decision.request, decision.deciding_cause
    shared = {
        **stamp,
        "kind": "decision",
        "request_id": decision.request_id,
        "operation": decision.operation,
        "dry_run": request.is_dry_run,
        "outcome": decision.outcome,
        "cause": cause and cause[:255],
    }
    members = dict.fromkeys(
        (project_id, uuid and fold(uuid), name and fold(name))
        for uuid, name, project_id in decision.subjects
    )
    text = decision_records.encode(decision)
    for start in range(_PIECE, len(text), _PIECE):
        rest = {
            "kind": "continued",
            "member": -start // _PIECE,
            "body": text[start : start + _PIECE],
        }
        empty = dict.fromkeys([*shared, "project_id", "instance", "instance_name"])
        yield empty | stamp | {"dry_run": False} | rest
    for member, (project_id, instance, name) in enumerate(members):
        body = None if member else text[:_PIECE]
        yield shared | {
            "member": member,
            "project_id": project_id,
            "instance": instance,
            "instance_name": name,
            "body": body,
        }


class SqlHistory(DecisionLog):
    """Every statement here is short, so that none holds up placement."""

    def __init__(self, database: Database) -> None:
        self._database = database

    @retried
    def record(self, decision: Decision) -> None:
        with (
            self._database.connect() as connection,
            self._database.pipeline(connection) as pipeline,
        ):
            version = self._database.raise_version(pipeline)
            stamp = {"version": version, "position": 0, "created_at": decision.decided_at}
            write(pipeline, ADD, rows_of(decision, stamp))
            pipeline.commit()

    def of_request(self, request_id: str) -> list[Decision]:
        statement = _NEWEST_FIRST.where(_h.request_id == request_id, _h.member == 0)
        return list(self._decoded(self._read(statement.limit(_DECISIONS_PER_ID))))

    def positioned(self, query: Query) -> Iterator[tuple[Position, Decision]]:
        searches = (self._paged(each, query.before) for each in self._statements(query))
        rows = heapq.merge(*searches, key=lambda row: row[:2], reverse=True)
        # A decision has a row for each of a project's instances.
        for (version, position), same in itertools.groupby(rows, lambda row: row[:2]):
            for decision in self._decoded([next(same)]):
                yield (version, position), decision

    def _statements(self, query: Query) -> list[sa.Select[Any]]:
        """Return statements that together find the decisions, each in an index's own order."""
        named = {
            _h.instance: query.instance and fold(query.instance),
            _h.request_id: query.request_id,
            _h.dry_run: query.dry_run,
        }
        # An index has each value's decisions in order, but not those of several values together.
        kinds = {
            _h.cause: query.causes,
            _h.outcome: [query.outcome] if query.outcome else _UNPLACED * query.only_unplaced,
            _h.project_id: [query.project_id] if query.project_id else [],
            _h.operation: [query.operation] if query.operation else [],
        }
        kinds = {column: values for column, values in kinds.items() if values}
        equal = (column == value for column, value in named.items() if value is not None)
        statement = _NEWEST_FIRST.where(*equal)
        if not (query.instance or query.project_id or query.name):
            statement = statement.where(_h.member == 0)
        if query.since:
            first = self._first_decision(query.since)
            statement = statement.where(_h.version >= first, _h.created_at >= query.since)
        if query.outcome and query.only_unplaced:
            statement = statement.where(_h.outcome != "placed")
        is_narrow = query.instance or query.name or query.request_id
        # The first of the kinds chooses the index, unless it is the outcome that nearly all have.
        by_rarity = sorted(kinds, key=lambda column: kinds[column] == ["placed"])
        leader = None if is_narrow else next(iter(by_rarity), None)
        statement = statement.where(*(c.in_(v) for c, v in kinds.items() if c is not leader))
        if query.name:
            bearers = (_h.instance.in_(some) for some in chunks(map(fold, query.bearers)))
            return list(map(statement.where, [_h.instance_name == fold(query.name), *bearers]))
        if leader is None:
            return [statement]
        return [self._by_index(statement, leader, value) for value in kinds[leader]]

    def _by_index(self, statement: sa.Select[Any], column: Any, value: str) -> sa.Select[Any]:
        if self._database.kind != "postgresql":
            return statement.where(column == value)
        # Given an equality, PostgreSQL may walk back through every decision until it meets one.
        order = (column.desc(), _h.version.desc(), _h.position.desc())
        return statement.where(column.between(value, value)).order_by(None).order_by(*order)

    def _paged(self, statement: sa.Select[Any], before: Position | None) -> Iterator[Any]:
        size = min(_FIRST_PAGE, CHUNK)
        while True:
            page = statement
            if before:
                is_earlier = (_h.version < before[0]) | (_h.position < before[1])
                page = statement.where(_h.version <= before[0], is_earlier)
            yield from (rows := self._read(page.limit(size)))
            if len(rows) < size:
                return
            before, size = rows[-1][:2], min(2 * size, CHUNK)

    def events(self, since: float) -> Iterator[Event]:
        def page(table: sa.Table, first: int, what: Any, *conditions: Any) -> Sequence[Any]:
            order = (table.c.version, table.c.position)
            wanted = (
                table.c.version.between(first, first + CHUNK - 1),
                table.c.created_at >= since,
            )
            return self._read(sa.select(*order, *what).where(*wanted, *conditions).order_by(*order))

        start = min(self._first_decision(since), self._first_release(since))
        for first in range(start, self._next_version(), CHUNK):
            decided = page(
                tables.history, first, (sa.literal(1), _h.body), _IS_DECISION, _h.member == 0
            )
            gone = page(tables.tombstones, first, (sa.literal(0), _t.name), _t.kind == "instances")
            rows = heapq.merge(map(tuple, gone), map(tuple, decided))
            for (_, is_decision), run in itertools.groupby(rows, lambda row: (row[0], row[2])):
                if is_decision:
                    yield from self._decoded((*row[:2], row[-1]) for row in run)
                else:
                    yield Release(tuple(row[-1] for row in run))

    @retried
    def purge(self, before: float, now: float) -> dict[str, int]:
        with self._database.connect() as connection:
            is_old = tables.receipts.c.created_at < now - _RECEIPT_SECONDS
            connection.execute(tables.receipts.delete().where(is_old))
            connection.commit()
            return {
                "decisions": _purge_history(connection, before, now),
                "tombstones": _purge_tombstones(connection, before, now),
            }

    def _first_decision(self, since: float) -> int:
        """Return the version of the first decision that is dated ``since`` or later."""
        nearest = self._versions(_h.created_at >= since, _h.created_at)
        return min(nearest) if nearest else self._next_version()

    def _first_release(self, since: float) -> int:
        """Tombstones have no index by date, so search from the last decisions before ``since``."""
        start = min(self._versions(_h.created_at < since, _h.created_at.desc()), default=0)
        later = sa.select(_t.version).where(_t.version >= start, _t.created_at >= since)
        rows = self._read(later.order_by(_t.version).limit(1))
        return rows[0][0] if rows else self._next_version()

    def _versions(self, condition: Any, order: Any) -> list[int]:
        nearest = sa.select(_h.version).where(condition).order_by(order).limit(_NEIGHBOURS)
        return [version for (version,) in self._read(nearest)]

    def _next_version(self) -> int:
        return self._read(sa.select(tables.fleet.c.version))[0][0] + 1

    @retried
    def _read(self, query: sa.Executable) -> Sequence[Any]:
        with self._database.connect() as connection:
            return connection.execute(query).all()

    def _decoded(self, rows: Iterable[Any]) -> Iterator[Decision]:
        for version, position, body in rows:
            if len(body) == _PIECE:
                rest = sa.select(_h.body).where(_h.version == version, _h.position == position)
                rest = rest.where(_h.member < 0).order_by(_h.member.desc())
                body += "".join(piece for (piece,) in self._read(rest))
            try:
                yield decision_records.decode(body)
            except Unreadable as error:
                LOG.warning(
                    "Passing over a stored decision that this release cannot read: %s", error
                )


def _expired_pages(
    connection: sa.Connection, table: sa.Table, before: float, now: float
) -> Iterator[Any]:
    """Yield the last version of each page of old rows, oldest first. Each is then deleted."""
    oldest = sa.select(table.c.version, table.c.created_at).order_by(table.c.version)
    start, size = 0, min(_NEIGHBOURS, CHUNK)
    while rows := connection.execute(oldest.where(table.c.version >= start).limit(size)).all():
        if expired := [version for version, at in rows if at < before]:
            yield expired[-1]
            connection.commit()
            start = expired[-1] + 1
        elif all(at > now for _, at in rows):  # Rows dated ahead must not block the rest.
            start = rows[-1].version + 1
        else:
            return
        size = min(2 * size, CHUNK)


def _due(table: sa.Table, last: int, before: float, now: float) -> sa.Delete:
    """A row dated in the future is really at least as old as the expired one that follows it."""
    created_at = table.c.created_at
    return table.delete().where(table.c.version <= last, (created_at < before) | (created_at > now))


def _purge_history(connection: sa.Connection, before: float, now: float) -> int:
    purged = 0
    for last in _expired_pages(connection, tables.history, before, now):
        due = _due(tables.history, last, before, now)
        purged += connection.execute(due.where(_IS_DECISION, _h.member == 0)).rowcount
        connection.execute(due)
    return purged


def _purge_tombstones(connection: sa.Connection, before: float, now: float) -> int:
    purged = 0
    for last in _expired_pages(connection, tables.tombstones, before, now):
        # This mark tells a process that has not yet seen them that it must load everything again.
        is_behind = tables.fleet.c.purged_through < last
        connection.execute(tables.fleet.update().where(is_behind).values(purged_through=last))
        connection.commit()
        due = _due(tables.tombstones, last, before, now)
        purged += connection.execute(due).rowcount
    return purged
