"""The columns of each list: hosts, claims, aggregates, groups and decisions."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial

from scheduler_service.cmd.display import hardware
from scheduler_service.cmd.display.columns import Column, column, natural
from scheduler_service.cmd.display.tables import View, resource_title, text, use
from scheduler_service.cmd.display.terminal import styled
from scheduler_service.formats import quantities
from scheduler_service.model.values import DISK_GB, MEMORY_MB, VCPU, by_class

_USUAL_CLASSES = (VCPU, MEMORY_MB, DISK_GB)
_MOST_CLASSES = 6  # A table has any further classes and metrics only if it is asked for them.
_MOST_METRICS = 2
_MOST_NAMED = 3
_HEALTH_STYLES = {"unmet": "yellow", "broken": "red"}

_filled = partial(column, shown="filled")
_extra = partial(column, shown="never")


def hosts(views: Sequence[View], more_classes: Iterable[str] = ()) -> list[Column]:
    counted = Counter(name for view in views for name in view["resources"])
    classes = [*_USUAL_CLASSES, *(name for name, _ in counted.most_common()), *more_classes]
    metrics = sorted({name for view in views for name in view["metrics"]})
    return [
        column("host"),
        _filled("node", cell=lambda view: view["node"] if view["node"] != view["host"] else None),
        column("state", value=_host_state, cell=_styled_host_state),
        column("availability_zone", "ZONE"),
        _filled("racks", spare=3),
        column("instances", spare=1),
        *(c for rank, name in enumerate(dict.fromkeys(classes)) for c in _resource(name, rank)),
        column("fullest", value=_fullest_percent, cell=_fullest_cell),
        *(_metric(name, rank) for rank, name in enumerate(metrics)),
        _filled("disabled_reason", "REASON", spare=5),
        *map(_extra, ("enabled", "up", "aggregates", "traits", "last_heartbeat", "failed_builds")),
    ]


def _host_state(view: View) -> str:
    troubles = ["down"] * (not view["up"]) + ["disabled"] * (not view["enabled"])
    return ",".join(troubles) or "up"


def _styled_host_state(view: View) -> str:
    style = "red" if not view["up"] else None if view["enabled"] else "yellow"
    return styled(_host_state(view), style)


def _resource(name: str, rank: int) -> Iterator[Column]:
    """Yield a column for a class's use, which sorts by share, and one for each of its figures."""

    def of(figure: Callable[[View], object]) -> Callable[[View], object]:
        return lambda view: figure(view["resources"][name]) if name in view["resources"] else None

    title = resource_title(name)
    yield column(
        name,
        title,
        of(quantities.share),
        of(partial(use, name)),
        shown="filled" if rank < _MOST_CLASSES else "never",
        spare=2 if rank == 0 else 0 if name == MEMORY_MB else 4 + rank,
        parts=(f"{name}_used", f"{name}_capacity"),
    )
    for figure in ("used", "capacity", "free"):
        number, cell = partial(_figure, figure), partial(_figure_with_unit, name, figure)
        yield _extra(f"{name}_{figure}", f"{title} {figure.upper()}", of(number), of(cell))


def _figure(figure: str, stock: View) -> int:
    return stock["capacity"] - stock["used"] if figure == "free" else stock[figure]


def _figure_with_unit(resource_class: str, figure: str, stock: View) -> str:
    return quantities.rounded(resource_class, _figure(figure, stock))


def _fullest(view: View) -> tuple[float, str]:
    shares = ((quantities.share(stock), name) for name, stock in view["resources"].items())
    return max(shares, default=(0, ""))


def _fullest_percent(view: View) -> float:
    return round(100 * _fullest(view)[0], 2)


def _fullest_cell(view: View) -> str:
    share, name = _fullest(view)
    style = "red" if share > 1 else "yellow" if share >= quantities.NEARLY_FULL else None
    return styled(f"{quantities.percent(share)} {resource_title(name)}" if share else "0%", style)


def _metric(name: str, rank: int) -> Column:
    shown = "filled" if rank < _MOST_METRICS else "never"
    title = text(name).upper()
    return column(f"metrics.{name}", title, lambda v: v["metrics"].get(name), shown=shown, spare=20)


def claims(views: Sequence[View], more_classes: Iterable[str] = ()) -> list[Column]:
    held = {name: None for view in views for name in view["resources"]}
    classes = [name for name, _ in by_class(held | dict.fromkeys([*_USUAL_CLASSES, *more_classes]))]
    return [
        column("instance_uuid", "INSTANCE"),
        _filled("name"),
        column("host"),
        _filled("secondary", "MIRRORED ON"),
        column("state", cell=_claim_state),
        _filled("expires_at", "LAPSES", spare=3),
        _filled("project_id", "PROJECT", spare=2),
        _filled("groups", value=lambda view: [group["id"] for group in view["groups"]], spare=4),
        column(
            "resources",
            "SIZE",
            value=lambda view: view["resources"].get(MEMORY_MB, 0),
            cell=lambda view: quantities.brief(view["resources"]),
            parts=tuple(classes),
        ),
        _filled("assignment", value=lambda v: hardware.summary(v.get("assignment") or {}), spare=5),
        *map(_amount, classes),
        *map(_extra, ("nodename", "claim_id", "disputed", "unreported")),
    ]


def _claim_state(view: View) -> str:
    doubts = [key for key in ("unreported", "disputed") if view[key]]
    style = "red" if doubts else "yellow" if view["state"] == "pending" else None
    return styled(",".join([view["state"], *doubts]), style)


def _amount(name: str) -> Column:
    def value(view: View) -> int:
        return view["resources"].get(name, 0)

    return _extra(name, resource_title(name), value, lambda v: quantities.rounded(name, value(v)))


def aggregates() -> list[Column]:
    def members(view: View) -> list[str]:
        return sorted(view["hosts"], key=natural)

    return [
        column("name"),
        column("size", value=lambda view: len(view["hosts"])),
        column("hosts", value=members),
        column("metadata"),
        _extra("uuid"),
    ]


def groups() -> list[Column]:
    return [
        column("id", "GROUP"),
        _filled("project_id", "PROJECT", spare=2),
        column("policy"),
        column("scope"),
        column("members"),
        column("domains", spare=1),
        column("health", cell=lambda v: styled(v["health"], _HEALTH_STYLES.get(v["health"]))),
        *map(_extra, ("max_per_domain", "max_skew", "hosts", "instances")),
    ]


def decisions() -> list[Column]:
    return [
        column("decided_at", "DECIDED"),
        column("operation"),
        column("outcome", cell=_outcome),
        column("result", value=_result, parts=("from_hosts", "to_hosts", "deciding_cause")),
        _filled("names", "NAME", cell=lambda view: _few(view["names"], 1)),
        _filled("instance_uuids", "INSTANCE", cell=lambda view: _few(view["instance_uuids"], 1)),
        _filled("project_ids", "PROJECT", cell=lambda view: _few(view["project_ids"], 1)),
        column("sizes", "SIZE", value=_sizes),
        column("request_id", "REQUEST"),
        _extra("from_hosts", "FROM"),
        _extra("to_hosts", "TO"),
        _extra("deciding_cause", "CAUSE"),
        *map(_extra, ("dry_run", "message")),
    ]


def _outcome(view: View) -> str:
    if view["dry_run"]:
        return styled(f"{view['outcome']} (dry run)", "dim")
    return styled(view["outcome"], "green" if view["outcome"] == "placed" else "red")


def _result(view: View) -> str:
    """Say where the instances went, as in ``a1 -> b2``, or else which cause refused them."""
    source, target = _few(view["from_hosts"], 1), _few(view["to_hosts"], 2)
    if target:
        return f"{source} -> {target}" if source else target
    return view["deciding_cause"] or ""


def _sizes(view: View) -> str:
    sizes = [
        f"{each['count']:,} x " * (each["count"] > 1) + quantities.brief(each["resources"])
        for each in view["sizes"][:_MOST_NAMED]
    ]
    return "; ".join(sizes) + "; ..." * (len(view["sizes"]) > _MOST_NAMED)


def _few(names: Sequence[str], most: int) -> str:
    return ",".join(names[:most]) + f" +{len(names) - most}" * (len(names) > most)
