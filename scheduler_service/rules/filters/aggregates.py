"""Rules on the metadata of a host's aggregates."""

from collections.abc import Iterator

from scheduler_service.model.host import Aggregate, metadata_values
from scheduler_service.model.reason import Reason
from scheduler_service.model.values import Metadata
from scheduler_service.rules import operators
from scheduler_service.rules.context import RuleContext
from scheduler_service.rules.filters import images, traits
from scheduler_service.rules.shapes import Constraint, Mask

Aggregates = tuple[Aggregate, ...]

_SPEC_SCOPE = "aggregate_instance_extra_specs:"
PROJECT_KEY = "filter_tenant_id"  # A prefix: a long list is split over several keys.


def extra_specs(context: RuleContext) -> Iterator[Constraint]:
    for key, spec in context.part.requirements.extra_specs or ():
        if key.startswith(_SPEC_SCOPE) or ":" not in key:
            operators.check(key, spec)
            name = key.removeprefix(_SPEC_SCOPE)
            allowed = context.fleet["aggregates"].where(_meets, name, spec)
            yield Mask("aggregate_extra_specs", allowed, Reason("aggregate_spec", {"key": name}))


def _meets(aggregates: Aggregates, key: str, spec: str) -> bool:
    return any(operators.matches(value, spec) for value in metadata_values(aggregates, key))


def image_isolation(context: RuleContext) -> Iterator[Constraint]:
    settings, prefix = context.settings, ""
    if namespace := settings.aggregate_image_properties_isolation_namespace:
        prefix = namespace + settings.aggregate_image_properties_isolation_separator
    properties = tuple(
        (key, value)
        for key, value in images.properties(context.part.requirements.image_properties)
        if key.startswith(prefix) and value not in ("", "0", "False")
    )
    if properties:
        allowed = context.fleet["aggregates"].where(_admits, properties)
        yield Mask("image_isolation", allowed, Reason("kept_for_images"))


def flavor_affinity(context: RuleContext) -> Iterator[Constraint]:
    flavor = (("instance_type", context.part.requirements.flavor_name or ""),)
    allowed = context.fleet["aggregates"].where(_admits, flavor)
    yield Mask("flavor_affinity", allowed, Reason("kept_for_flavors"))


def _admits(aggregates: Aggregates, pairs: Metadata) -> bool:
    """Return whether the aggregates list the value of each of these keys that they have."""
    keys = {key for aggregate in aggregates for key, _ in aggregate.metadata}
    return all(value in metadata_values(aggregates, key) for key, value in pairs if key in keys)


def project_isolation(context: RuleContext) -> Iterator[Constraint]:
    column = context.fleet["aggregates"]
    allowed = ~column.where(_projects) | column.where(_names_project, context.part.project_id)
    yield Mask("tenant_isolation", allowed, Reason("kept_for_projects"))


def project_confinement(context: RuleContext) -> Iterator[Constraint]:
    settings = context.settings
    if settings.limit_tenants_to_placement_aggregate:
        project = context.part.project_id
        has_own = _names_project(tuple(context.batch.state.aggregates.values()), project)
        if has_own or settings.placement_aggregate_required_for_tenants:
            allowed = context.fleet["aggregates"].where(_names_project, project)
            yield Mask("tenant_aggregate", allowed, Reason("outside_project_aggregates"))


def _projects(aggregates: Aggregates) -> set[str]:
    keys = {key for a in aggregates for key, _ in a.metadata if key.startswith(PROJECT_KEY)}
    return {project for key in keys for project in metadata_values(aggregates, key)}


def _names_project(aggregates: Aggregates, project: str | None) -> bool:
    return project in _projects(aggregates)


def trait_isolation(context: RuleContext) -> Iterator[Constraint]:
    if context.settings.enable_isolated_aggregate_filtering:
        required, _ = traits.demanded(context.part.requirements)
        allowed = context.fleet["aggregates"].where(_is_open_to, required)
        yield Mask("isolated_aggregate", allowed, Reason("kept_for_traits"))


def _is_open_to(aggregates: Aggregates, required: frozenset[str]) -> bool:
    return required.issuperset(
        key.removeprefix("trait:")
        for aggregate in aggregates
        for key, value in aggregate.metadata
        if key.startswith("trait:") and value == "required"
    )
