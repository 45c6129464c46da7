"""Rules on what a host reports about itself."""

from collections.abc import Iterator
from typing import Any

from scheduler_service.model.reason import Reason
from scheduler_service.model.values import Bools
from scheduler_service.rules import attributes, operators
from scheduler_service.rules.context import RuleContext
from scheduler_service.rules.shapes import Constraint, Mask


def capabilities(context: RuleContext) -> Iterator[Constraint]:
    for key, spec in context.part.requirements.extra_specs or ():
        scope, *path = key.split(":")
        if key == "hw:maxphysaddr_bits":
            scope, path, spec = "capabilities", ["cpu_info", "maxphysaddr", "bits"], f">= {spec}"
        if scope == "capabilities" or not path:
            allowed = _hosts_that_match(
                context, key, tuple(path or [scope]), spec, optional=not path
            )
            yield Mask("capabilities", allowed, Reason("extra_spec", {"key": key}))


def _hosts_that_match(
    context: RuleContext, key: str, path: tuple[str, ...], spec: str, optional: bool
) -> Bools:
    """Flag the hosts whose attribute at ``path`` meets ``spec``.

    A name that is not an attribute is looked for in the stats. If it is ``optional``, a host that
    does not report it passes.
    """
    name, *keys = path = attributes.resolve(path)
    if optional and name not in attributes.FIGURES and name not in attributes.COLUMNS:
        stats = context.fleet["stats"]
        absent = ~stats.where(_has, name)
        if absent.all():
            return absent
        return absent | _hosts_that_match(context, key, path, spec, optional=False)
    operators.check(key, spec)
    if name in attributes.FIGURES and not keys:
        return operators.figures_match(attributes.FIGURES[name](context).values, spec)
    column = attributes.COLUMNS.get(name)
    if column is None:
        return context.fleet["stats"].where(_matches, "stats", path, spec)
    return context.fleet[column].where(_matches, column, tuple(keys), spec)


def _has(stats: tuple[tuple[str, str], ...], name: str) -> bool:
    return name in dict(stats)


def _matches(value: Any, column: str, keys: tuple[str, ...], spec: str) -> bool:
    found = attributes.walk(value, column, keys)
    return found is not None and operators.matches(str(found), spec)


def metrics(context: RuleContext) -> Iterator[Constraint]:
    names = tuple(name for name, _ in context.settings.metrics_weight_setting)
    column = context.fleet["metrics"]
    yield Mask(
        "metrics",
        ~column.where(missing_metric, names),
        lambda row: Reason("missing_metric", {"metric": missing_metric(column[row], names)}),
    )


def missing_metric(reported: tuple[tuple[str, float], ...], names: tuple[str, ...]) -> str | None:
    return next((name for name in names if name not in dict(reported)), None)
