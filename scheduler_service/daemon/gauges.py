"""The gauges that describe the fleet, and that say which servers answer."""

from collections.abc import Iterable, Iterator, Mapping
from datetime import datetime
from itertools import islice
from typing import Any

from prometheus_client.core import GaugeMetricFamily, Metric

from scheduler_service.planning.occupancy import Occupancy

_MOST_SERIES = 1000  # A fleet may have thousands of resource classes, and each is in some zone.


def gauge(name: str, meaning: str, label: str, values: Mapping[str, float]) -> Metric:
    """Return a gauge with one series for each key of ``values``, which ``label`` names."""
    return _gauge(name, meaning, [label], values.items())


def single(name: str, meaning: str, value: float) -> Metric:
    return _gauge(name, meaning, [], [(value,)])


def _gauge(name: str, meaning: str, labels: list[str], rows: Iterable[tuple[Any, ...]]) -> Metric:
    """Each row has the values of the labels, and then the series' own value."""
    family = GaugeMetricFamily(f"scheduler_{name}", meaning, labels=labels)
    for *values, value in rows:
        family.add_metric(values, value)
    return family


def of_status(status: Mapping[str, Any]) -> Iterator[Metric]:
    """Yield the gauges of hosts, claims and resources, from the manager's status."""
    hosts = {state: status["hosts"][state] for state in ("up", "down", "disabled")}
    yield gauge("hosts", "Nodes. A disabled one is also up or down.", "state", hosts)
    yield gauge("claims", "Claims.", "state", status["claims"])
    if audit := status.get("audit"):
        yield gauge("audit_findings", "What the latest audit found.", "kind", audit["counts"])
        moment = datetime.fromisoformat(audit["audited_at"]).timestamp()
        yield single("audit_timestamp_seconds", "When it ended.", moment)
    for key, meaning in (
        ("capacity", "All there is."),
        ("used", "Claimed."),
        ("free", "Unclaimed on usable hosts."),
    ):
        amounts = {name: figures[key] for name, figures in status["resources"].items()}
        yield gauge(f"resource_{key}", meaning, "resource_class", amounts)


def of_occupancy(use: Occupancy) -> Iterator[Metric]:
    """Yield the gauges of overfull hosts and of each zone."""
    yield single("hosts_overfull", "Nodes that hold more than they have.", use.overfull_hosts)
    hosts = (
        (zone, state, count)
        for zone, counts in use.hosts_by_zone().items()
        for state, count in zip(("usable", "unusable"), counts, strict=True)
    )
    meaning = "Nodes. A usable one is enabled and up."
    yield _gauge("zone_hosts", meaning, ["zone", "state"], islice(hosts, _MOST_SERIES))
    rooms = use.room_by_zone()[:_MOST_SERIES]
    for key, meaning in (
        ("capacity", "All there is on usable hosts."),
        ("free", "Unclaimed on usable hosts."),
        ("largest_free", "The most that is unclaimed on any one usable host."),
    ):
        rows = ((room.zone, room.resource_class, getattr(room, key)) for room in rooms)
        yield _gauge(f"zone_{key}", meaning, ["zone", "resource_class"], rows)
