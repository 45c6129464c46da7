"""The aggregates, instances and groups that a plug-in sees. None of them can be changed."""

from msgspec import Struct

from scheduler_service.model.claim import Claim
from scheduler_service.model.group import Group
from scheduler_service.model.host import Aggregate
from scheduler_service.model.values import fold
from scheduler_service.rules.context import RuleContext


class AggregateView(Struct, frozen=True):
    _aggregate: Aggregate

    @property
    def name(self) -> str:
        return self._aggregate.name

    @property
    def uuid(self) -> str:
        return self._aggregate.uuid

    @property
    def metadata(self) -> dict[str, str]:
        return dict(self._aggregate.metadata)


class InstanceView(Struct, frozen=True, gc=False):
    uuid: str
    _claim: Claim

    @property
    def project_id(self) -> str | None:
        return self._claim.project_id

    @property
    def group_id(self) -> str | None:
        return next(iter(self.group_ids), None)

    @property
    def group_ids(self) -> tuple[str, ...]:
        return tuple(group.id for group in self._claim.groups)

    @property
    def resources(self) -> dict[str, int]:
        return dict(self._claim.resources)

    @property
    def flavor_name(self) -> str | None:
        return self._claim.requirements.flavor_name

    @property
    def extra_specs(self) -> dict[str, str]:
        return dict(self._claim.requirements.extra_specs or ())

    @property
    def image_properties(self) -> dict[str, str]:
        return dict(self._claim.requirements.image_properties or ())


class GroupView(Struct, frozen=True):
    """A request's group. The last three fields leave out the request's own instances."""

    id: str
    policy: str
    max_per_domain: int
    members: tuple[str, ...]
    hosts: tuple[str, ...]
    aggregates: tuple[AggregateView, ...]  # These are the aggregates of those hosts.


def aggregates(records: tuple[Aggregate, ...]) -> tuple[AggregateView, ...]:
    return tuple(map(AggregateView, records))


def instances(context: RuleContext, row: int, imagined: bool) -> dict[str, InstanceView]:
    """Return the instances on a node. An ``imagined`` one of the request's has an empty uuid."""
    batch, part, node = context.batch, context.part, context.fleet.keys[row]
    # In a Nova cloud, a claim with no project is a migration's or a leftover, and no instance.
    shows_all = context.settings.backend != "nova"
    found = {
        instance.uuid: InstanceView(instance.uuid, claim)
        for instance in batch.state.instances_on(node)
        for claim in batch.claims_of(instance.key)
        if claim.node == node and (shows_all or claim.project_id)
    }
    if imagined:
        claim = Claim(node, part.resources, part.project_id, part.groups, part.requirements)
        found[""] = InstanceView("", claim)
    return found


def groups(context: RuleContext) -> tuple[GroupView, ...]:
    return tuple(_group(context, asked) for asked in context.part.groups)


def _group(context: RuleContext, asked: Group) -> GroupView:
    batch, fleet, known = context.batch, context.fleet, context.batch.state.instances
    key, listed = context.key_of(asked), context.listed_members(asked)
    keys = {*batch.state.member_keys(key), *map(fold, listed)} - batch.instance_keys.keys()
    rows = sorted(set(context.settled_members(asked).all_rows().tolist()))
    around = {each.name: each for row in rows for each in fleet["aggregates"][row]}
    return GroupView(
        asked.id,
        asked.policy,
        asked.max_per_domain,
        tuple(known[each].uuid for each in sorted(keys) if each in known),
        tuple(dict.fromkeys(fleet["name"][row] for row in rows)),
        aggregates(tuple(around[name] for name in sorted(around))),
    )
