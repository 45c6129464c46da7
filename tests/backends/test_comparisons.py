"""A shadow run's records, on each database, and the report that is made of them."""

import time

from scheduler_service.backends.sql import pipeline
from scheduler_service.model.comparison import Comparison
from scheduler_service.model.history import Query
from tests.support import servers


def test_the_report_counts_every_call_and_lists_the_newest_differences(
    database, connect, manage, as_json, tmp_path
):
    conf = servers.write_config(tmp_path / "shadow.conf", database={"connection": database})
    report, backend, now = ("--config-file", conf, "shadow", "report"), connect(), time.time()
    assert manage(*report).out.startswith("No call has been compared.")
    for comparison in (
        Comparison("req-1", now - 7200, "we_refuse", (), ("a",), "down", "It is down."),
        Comparison("req-2", now - 3, "same", ("a",), ("a",)),
        Comparison("req-3", now - 1, "different", ("a", "a"), ("b", "\x1b"), "RAMWeigher", "Less."),
        Comparison("req-4", now - 2, "unknown", ("a",), None, "late", "Too late."),
    ):
        backend.comparisons.record(comparison)
    whole = as_json(*report)
    assert [whole[key] for key in ("calls", "same", "equivalent", "we_refuse")] == [4, 1, 0, 1]
    assert [(each["request_id"], each["theirs"]) for each in whole["differences"]] == [
        ("req-3", ["b", "\x1b"]),
        ("req-4", None),
        ("req-1", ["a"]),
    ]
    recent = as_json(*report, "--since", "1h", "--limit", 1)
    assert (recent["calls"], len(recent["differences"]), recent["cut_short"]) == (3, 1, True)
    assert {"verdict": "unknown", "cause": "late", "calls": 1} in recent["causes"]
    text = manage(*report).out
    assert "We agree with Nova on 1 of 4 calls (25%)." in text
    assert "Ours: a (2). Nova's: b, " in text
    assert "\x1b" not in text

    assert list(backend.decisions.search(Query())) == list(backend.decisions.events(0)) == []
    backend.decisions.purge(now - 3600, now)
    assert as_json(*report)["calls"] == 3


def test_recording_a_comparison_does_not_push_other_statements_out_of_the_cache(connect):
    record, comparison = connect().comparisons.record, Comparison("req", 1.0, "same", (), ())
    record(comparison)
    compiled = pipeline._compiled.cache_info().misses
    record(comparison)
    assert pipeline._compiled.cache_info().misses == compiled
