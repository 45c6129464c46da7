"""Stores records under one lock, and reads back only what has changed."""

import itertools
import operator
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import msgspec
import sqlalchemy as sa

from scheduler_service.backends.base import Backend, OutOfStep
from scheduler_service.backends.sql import history, schema, tables
from scheduler_service.backends.sql.database import CHUNK, Database, chunks, retried
from scheduler_service.model.claim import Instance
from scheduler_service.model.decision import Decision
from scheduler_service.model.history import Event, Query
from scheduler_service.model.host import Aggregate, Host, host_of
from scheduler_service.model.state import Changes

_RECEIPT_SECONDS = 3600  # Longer than the broker keeps a worker's fanout queue for it.

_encode = msgspec.json.Encoder().encode
_DECODERS: dict[str, Any] = {
    "hosts": msgspec.json.Decoder(Host).decode,
    "aggregates": msgspec.json.Decoder(Aggregate).decode,
    "instances": msgspec.json.Decoder(Instance).decode,
}


def _newer_records() -> list[sa.Select[Any]]:
    return [
        sa.select(sa.literal(kind), table.c.name, table.c.body).where(table.c.version > _SINCE)
        for kind, table in tables.records.items()
    ]


# Each is one statement, so that it sees one moment even without the lock.
_SINCE = sa.bindparam("since", type_=sa.BigInteger)
_EVERYTHING = sa.union_all(
    *(sa.select(sa.literal(kind), t.c.name, t.c.body) for kind, t in tables.records.items())
)
_NEWS: sa.Executable = sa.union_all(
    *_newer_records(),
    sa.select(tables.tombstones.c.kind, tables.tombstones.c.name, sa.null()).where(
        tables.tombstones.c.version > _SINCE
    ),
    sa.select(sa.literal("purged"), sa.null(), sa.null()).where(
        tables.fleet.c.purged_through > _SINCE
    ),
)
_FIND_RECEIPT = tables.receipts.select().where(tables.receipts.c.name == sa.bindparam("name"))
_ADD_RECEIPT = tables.receipts.insert()
_ADD_DECISION = tables.decisions.insert()
_ADD_TOMBSTONE = tables.tombstones.insert()


class SqlBackend(Backend):
    def __init__(self, connection: str | None, option: str = "[database] connection") -> None:
        self._database = Database(connection, option)
        self._upserts = {kind: self._database.upsert(t) for kind, t in tables.records.items()}
        self._note_heartbeat = self._database.upsert(tables.heartbeats)
        self._schema_checked = False

    @property
    def location(self) -> str:
        return self._database.location

    def sync(self) -> str:
        return schema.sync(self._database)

    @contextmanager
    def _connect(self) -> Iterator[sa.Connection]:
        if not self._schema_checked:
            schema.require_current(self._database)
            self._schema_checked = True
        with self._database.connect() as connection:
            yield connection

    def load(self) -> tuple[int, Changes]:
        with self._connect() as connection:
            version = connection.execute(sa.select(tables.fleet.c.version)).scalar_one()
            rows = connection.execute(_EVERYTHING, execution_options={"yield_per": CHUNK})
            return version, _decoded(rows)

    @contextmanager
    def locked(self, version: int, patience: int) -> Iterator["_Transaction"]:
        with self._connect() as connection, self._database.patient(connection, patience):
            latest = self._database.raise_version(connection) - 1
            if latest < version:
                raise OutOfStep("the database has gone back to an earlier version")
            news = _decoded(
                connection.execute(_NEWS, {"since": version}) if latest > version else ()
            )
            yield _Transaction(connection, self._upserts, latest, news)

    @retried
    def record(self, decision: Decision) -> None:
        """Store a decision whose claims are kept elsewhere."""
        with self._connect() as connection:
            latest = self._database.raise_version(connection) - 1
            transaction = _Transaction(connection, self._upserts, latest, Changes())
            transaction.commit([Changes(decisions=[decision])], decision.decided_at)

    @retried
    def record_heartbeats(self, seen: dict[str, float]) -> None:
        with self._connect() as connection:
            # In order, so that two workers cannot deadlock.
            rows = [{"name": name, "seen_at": seen[name]} for name in sorted(seen)]
            connection.execute(self._note_heartbeat, rows)
            connection.commit()

    def heartbeats(self, since: float) -> dict[str, float]:
        query = tables.heartbeats.select().where(tables.heartbeats.c.seen_at > since)
        with self._connect() as connection:
            return {name: seen_at for name, seen_at in connection.execute(query)}  # noqa: C416

    @retried
    def _read(self, query: sa.Executable) -> Sequence[Any]:
        with self._connect() as connection:
            return connection.execute(query).all()

    def decisions(self, request_id: str) -> list[Decision]:
        return history.of_request(self._read, request_id)

    def latest(self, query: Query) -> Iterator[Decision]:
        return history.latest(self._read, query)

    def events(self, since: float) -> Iterator[Event]:
        return history.events(self._read, since)

    @retried
    def purge(self, before: float, now: float) -> dict[str, int]:
        with self._connect() as connection:
            receipts = tables.receipts
            connection.execute(
                receipts.delete().where(receipts.c.created_at < now - _RECEIPT_SECONDS)
            )
            connection.commit()
            return {
                "decisions": history.purge(connection, tables.decisions, before),
                "tombstones": history.purge(connection, tables.tombstones, before),
            }

    def close(self) -> None:
        self._database.close()


@dataclass
class _Transaction:
    _connection: sa.Connection
    _upserts: dict[str, sa.Insert]
    version: int
    news: Changes

    def receive(self, message_id: str, now: float) -> bool:
        if self._connection.execute(_FIND_RECEIPT, {"name": message_id}).first():
            return False
        self._connection.execute(_ADD_RECEIPT, {"name": message_id, "created_at": now})
        return True

    def commit(self, steps: Sequence[Changes], now: float) -> None:
        version, changes = self.version + 1, Changes()
        for step in steps:
            changes.update(step)
        for kind, table in tables.records.items():
            # In key order, a large import fills the index a page at a time.
            records = sorted(getattr(changes, kind).items(), key=operator.itemgetter(0))
            if not records:
                continue
            rows = (
                {"name": name, "version": version, "body": _encode(record).decode()}
                for name, record in records
                if record is not None
            )
            self._write(self._upserts[kind], rows)
            self._delete(table, [name for name, record in records if record is None])
        self._forget_heartbeats([key for key, host in changes.hosts.items() if host is None])
        self._write_history(steps, {"version": version, "created_at": now})
        self._connection.commit()

    def _write_history(self, steps: Sequence[Changes], stamp: dict[str, Any]) -> None:
        removed: list[dict[str, Any]] = []
        decided: list[dict[str, Any]] = []
        positions = itertools.count()
        for step in steps:
            removed += (
                {**stamp, "position": next(positions), "kind": kind, "name": name}
                for kind in tables.records
                for name, record in getattr(step, kind).items()
                if record is None
            )
            for decision in step.decisions:
                row = {"request_id": decision.request_id, "body": _encode(decision).decode()}
                decided.append({**stamp, "position": next(positions), **row})
        self._write(_ADD_TOMBSTONE, removed)
        self._write(_ADD_DECISION, decided)

    def _write(self, statement: sa.Insert, rows: Iterable[dict[str, Any]]) -> None:
        for chunk in chunks(rows):
            self._connection.execute(statement, chunk)

    def _delete(self, table: sa.Table, names: Iterable[str]) -> None:
        for chunk in chunks(names):
            self._connection.execute(table.delete().where(table.c.name.in_(chunk)))

    def _forget_heartbeats(self, removed_nodes: list[str]) -> None:
        """A host that is removed and added again starts afresh."""
        if removed_nodes:
            remaining = self._connection.scalars(sa.select(tables.records["hosts"].c.name))
            gone = set(map(host_of, removed_nodes)) - set(map(host_of, remaining))
            self._delete(tables.heartbeats, gone)


def _decoded(rows: Iterable[Any]) -> Changes:
    changes = Changes()
    for kind, name, body in rows:
        if kind == "purged":
            raise OutOfStep("the removals since this process last looked have been purged")
        if body is None:
            getattr(changes, kind).setdefault(name, None)  # A record that exists is the newer.
        else:
            record = _DECODERS[kind](body)
            # An instance's key is usually its uuid, so one string can serve as both.
            getattr(changes, kind)[record.key if kind == "instances" else name] = record
    return changes
