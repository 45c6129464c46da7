"""Stores a shadow run's comparisons in the history, which purges them with the decisions."""

from collections.abc import Sequence
from typing import Any

import msgspec
import sqlalchemy as sa

from scheduler_service.backends.sql import history, tables
from scheduler_service.backends.sql.database import Database, retried, write
from scheduler_service.model.comparison import DIFFERENCES, Comparison

_h = tables.history.c
_KIND = "comparison"


class _Body(msgspec.Struct):
    """The fields that have no column. A row is never rewritten, so unknown ones are passed over."""

    ours: tuple[str, ...]
    theirs: tuple[str, ...] | None
    why: str | None


class SqlComparisons:
    """A comparison is one row of the history. Its verdict is in the column ``outcome``."""

    def __init__(self, database: Database) -> None:
        self._database = database

    @retried
    def record(self, comparison: Comparison) -> None:
        body = _Body(comparison.ours, comparison.theirs, comparison.why)
        row = {
            "position": 0,
            "member": 0,
            "created_at": comparison.called_at,
            "kind": _KIND,
            "request_id": comparison.request_id,
            "dry_run": True,
            "outcome": comparison.verdict,
            "cause": comparison.cause and comparison.cause[:255],
            "body": msgspec.json.encode(body).decode(),
        }
        with (
            self._database.connect() as connection,
            self._database.pipeline(connection) as pipeline,
        ):
            row["version"] = self._database.raise_version(pipeline)
            write(pipeline, history.ADD, [row])
            pipeline.commit()

    def counts(self, since: float) -> list[tuple[str, str | None, int]]:
        keys, count = (_h.outcome, _h.cause), sa.func.count()
        query = sa.select(*keys, count).group_by(*keys).order_by(count.desc(), *keys)
        return list(map(tuple, self._read(query, since)))

    def differences(self, since: float, limit: int) -> list[Comparison]:
        query = sa.select(_h.request_id, _h.created_at, _h.outcome, _h.cause, _h.body)
        query = query.where(_h.outcome.in_(DIFFERENCES)).order_by(_h.created_at.desc())
        return [
            Comparison(request_id, called_at, verdict, body.ours, body.theirs, cause, body.why)
            for request_id, called_at, verdict, cause, text in self._read(query.limit(limit), since)
            for body in [msgspec.json.decode(text, type=_Body)]
        ]

    @retried
    def _read(self, query: Any, since: float) -> Sequence[Any]:
        with self._database.connect() as connection:
            return connection.execute(query.where(_h.kind == _KIND, _h.created_at >= since)).all()
