"""Stores the fleet's records under one lock, and reads back only those that have changed."""

import itertools
import operator
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import sqlalchemy as sa

from scheduler_service.backends.base import FleetStore, News, OutOfStep
from scheduler_service.backends.sql import history, tables
from scheduler_service.backends.sql.database import CHUNK, Database, chunks, retried, write
from scheduler_service.backends.sql.fleet_records import CODECS
from scheduler_service.backends.sql.formats import Unreadable
from scheduler_service.backends.sql.pipeline import Pipeline
from scheduler_service.exceptions import InvalidConfiguration
from scheduler_service.model.host import host_of
from scheduler_service.model.state import Changes

_SINCE = sa.bindparam("since", type_=sa.BigInteger)
_fleet, _other, _tombstones = tables.fleet.c, tables.other_records.c, tables.tombstones.c
_RECORDS = [
    sa.select(sa.literal(kind), table.c.name, table.c.body).where(table.c.version > _SINCE)
    for kind, table in tables.records.items()
] + [sa.select(_other.kind, _other.name, _other.body).where(_other.version > _SINCE)]
_TABLES = {kind: tables.records.get(kind, tables.other_records) for kind in CODECS}
_REMOVALS = {
    kind: table.delete().where(table.c.kind == kind) if "kind" in table.c else table.delete()
    for kind, table in _TABLES.items()
}
_VERSION = sa.select(sa.literal("version"), sa.null(), sa.cast(_fleet.version, sa.Text))
# Each of these is one statement, so that it sees one moment even without the lock.
_EVERYTHING: sa.Executable = sa.union_all(*_RECORDS, _VERSION)
_NEWS: sa.Executable = sa.union_all(
    *_RECORDS,
    _VERSION,
    sa.select(_tombstones.kind, _tombstones.name, sa.null()).where(_tombstones.version > _SINCE),
    sa.select(sa.literal("purged"), sa.null(), sa.null()).where(_fleet.purged_through > _SINCE),
)
_LATEST = sa.select(_fleet.version)
_FIND_RECEIPT = tables.receipts.select().where(tables.receipts.c.name == sa.bindparam("name"))
_ADD_RECEIPT = tables.receipts.insert()
_ADD_TOMBSTONE = tables.tombstones.insert()


class SqlFleet(FleetStore):
    def __init__(self, database: Database) -> None:
        self._database = database
        self._upserts = {kind: database.upsert(table) for kind, table in _TABLES.items()}
        self._upsert_heartbeat = database.upsert(tables.heartbeats)
        # The kinds and keys of the records that hold something which this release does not know.
        self._newer: set[tuple[str, str]] = set()

    @property
    def location(self) -> str:
        return self._database.location

    def load(self, in_detail: bool) -> News:
        self._newer.clear()
        with self._database.connect() as connection:
            streamed = {"yield_per": CHUNK}
            return self._read(
                connection.execute(_EVERYTHING, {"since": -1}, execution_options=streamed)
            )

    def news(self, version: int) -> News:
        with self._database.connect() as connection:
            with self._database.pipeline(connection) as pipeline:
                if pipeline.read_and_end(_LATEST) == version:
                    return News(version, Changes())
            news = self._read(connection.execute(_NEWS, {"since": version}))
        _require_progress(version, news.version)
        return news

    def warnings(self) -> list[str]:
        if not self._newer:
            return []
        return [
            f"A newer release wrote {len(self._newer)} of the records, which this release will "
            "not change. Upgrade scheduler_service here."
        ]

    @contextmanager
    def locked(self, version: int, patience: int) -> Iterator["_Transaction"]:
        with (
            self._database.connect() as connection,
            self._database.patient(connection, patience),
            self._database.pipeline(connection) as pipeline,
        ):
            latest = self._database.raise_version(pipeline) - 1
            _require_progress(version, latest)
            rows = connection.execute(_NEWS, {"since": version}) if latest > version else ()
            news = News(latest, self._read(rows).changes)
            yield _Transaction(pipeline, self._upserts, self._newer, news)

    @retried
    def record_heartbeats(self, seen: dict[str, float]) -> None:
        with (
            self._database.connect() as connection,
            self._database.pipeline(connection) as pipeline,
        ):
            # Writing them in order keeps two workers from deadlocking.
            rows = [{"name": name, "seen_at": seen[name]} for name in sorted(seen)]
            write(pipeline, self._upsert_heartbeat, rows)
            pipeline.commit()

    def backdate_heartbeats(self, after: float, to: float) -> None:
        if names := self.heartbeats(after):
            self.record_heartbeats(dict.fromkeys(names, to))

    def heartbeats(self, since: float, but_not: Collection[float] = ()) -> dict[str, float]:
        seen_at = tables.heartbeats.c.seen_at
        query = tables.heartbeats.select().where(seen_at > since, seen_at.not_in(but_not))
        with self._database.connect() as connection:
            return {name: moment for name, moment in connection.execute(query)}  # noqa: C416

    def _read(self, rows: Iterable[Any]) -> News:
        version, changes = 0, Changes()
        for kind, name, body in rows:
            if kind == "purged":
                raise OutOfStep("the removals since this process last looked have been purged")
            if kind == "version":
                version = int(body)
            elif kind not in CODECS:
                continue  # A newer release has added this kind of record.
            elif body is not None:
                record = self._decode(kind, name, body)
                # An instance's key is usually its uuid, so one string can serve as both.
                getattr(changes, kind)[record.key if kind == "instances" else name] = record
            elif getattr(changes, kind).setdefault(name, None) is None:
                # A record that exists is newer than its tombstone. Otherwise it is really gone.
                self._newer.discard((kind, name))
        return News(version, changes)

    def _decode(self, kind: str, name: str, body: str) -> Any:
        try:
            record, is_whole = CODECS[kind].decode(body)
        except Unreadable as error:
            raise InvalidConfiguration(
                f"the database {self.location} holds {_named(kind, name)}, which cannot be read "
                f"({error}): if a newer release wrote it, upgrade scheduler_service here"
            ) from None
        if not is_whole:
            self._newer.add((kind, name))
        elif self._newer:
            self._newer.discard((kind, name))
        return record


def _require_progress(known: int, latest: int) -> None:
    if latest < known:
        raise OutOfStep("the database has gone back to an earlier version")


def _named(kind: str, key: str) -> str:
    return f"the record of {kind.removesuffix('s')} {host_of(key)}"


@dataclass
class _Transaction:
    _pipeline: Pipeline
    _upserts: dict[str, sa.Insert]
    _newer: set[tuple[str, str]]
    news: News

    def receive(self, message_id: str, now: float) -> bool:
        if self._pipeline.connection().execute(_FIND_RECEIPT, {"name": message_id}).first():
            return False
        self._pipeline.connection().execute(_ADD_RECEIPT, {"name": message_id, "created_at": now})
        return True

    def commit(self, steps: Sequence[Changes], now: float) -> None:
        version, changes = self.news.version + 1, Changes()
        for step in steps:
            changes.update(step)
        for kind in _TABLES:
            if records := getattr(changes, kind):
                self._store(kind, records, version)
        self._forget_heartbeats([key for key, host in changes.hosts.items() if host is None])
        self._write_logs(steps, version, now)
        self._pipeline.commit()

    def _store(self, kind: str, records: dict[str, Any], version: int) -> None:
        for name in records if self._newer else ():
            if (kind, name) in self._newer:
                raise InvalidConfiguration(
                    f"a newer release wrote {_named(kind, name)}, and this release would erase "
                    "part of it: upgrade scheduler_service here, and try again"
                )
        # In key order, a large import fills the index one page at a time.
        in_order, encode = sorted(records.items(), key=operator.itemgetter(0)), CODECS[kind].encode
        table = _TABLES[kind]
        shared = {"version": version} | ({"kind": kind} if "kind" in table.c else {})
        rows = (
            {**shared, "name": name, "body": encode(record)}
            for name, record in in_order
            if record is not None
        )
        write(self._pipeline, self._upserts[kind], rows)
        self._delete(_REMOVALS[kind], [name for name, record in in_order if record is None])

    def _write_logs(self, steps: Sequence[Changes], version: int, now: float) -> None:
        removed: list[dict[str, Any]] = []
        decided: list[dict[str, Any]] = []
        stamps = ({"version": version, "position": n, "created_at": now} for n in itertools.count())
        for step in steps:
            removed += (
                {**next(stamps), "kind": kind, "name": name}
                for kind in _TABLES
                for name, record in getattr(step, kind).items()
                if record is None
            )
            for decision in step.decisions:
                decided += history.rows_of(decision, next(stamps))
        write(self._pipeline, _ADD_TOMBSTONE, removed)
        write(self._pipeline, history.ADD, decided)

    def _delete(self, removal: sa.Delete, names: Iterable[str]) -> None:
        for chunk in chunks(names):
            self._pipeline.connection().execute(removal.where(removal.table.c.name.in_(chunk)))

    def _forget_heartbeats(self, removed_nodes: list[str]) -> None:
        """Make sure that a host which is removed and then added again starts afresh."""
        if removed_nodes:
            remaining = self._pipeline.connection().scalars(
                sa.select(tables.records["hosts"].c.name)
            )
            gone = set(map(host_of, removed_nodes)) - set(map(host_of, remaining))
            self._delete(tables.heartbeats.delete(), gone)
