"""The hard policies of server groups. They always apply."""

from collections.abc import Iterator

import numpy as np

from scheduler_service.model.domains import Domains
from scheduler_service.model.group import Group
from scheduler_service.model.reason import Reason
from scheduler_service.model.values import Ints
from scheduler_service.rules.context import BatchContext, Members, RuleContext
from scheduler_service.rules.filters.capacity import allotment
from scheduler_service.rules.filters.hosts import hosts_named
from scheduler_service.rules.shapes import Apart, Constraint, Headcount, Mask, Skew, Together


def policy(context: RuleContext) -> Iterator[Constraint]:
    for group in context.part.groups:
        if group.policy in _POLICIES:
            yield from _POLICIES[group.policy](context, group, context.fleet.domains(group.scope))


def headcount(domains: Domains, members: Members) -> Ints:
    """Return how many members each domain has. A moving member counts at both of its ends."""
    counts = domains.count(members.first_rows())
    for member in members.others:
        if len(member.rows) > 1:
            source, *others = (set(domains.of(row)) for row in member.rows)
            counts[list(set().union(*others) - source)] += 1
    return counts


def _reason(kind: str, group: Group) -> Reason:
    return Reason(kind, {"scope": group.scope, "group": group.id})


def _anti_affinity(context: RuleContext, group: Group, domains: Domains) -> Iterator[Constraint]:
    room = int(group.most_members(group.scope)) - headcount(domains, context.members(group))
    complaint = _reason("group_full", group)
    own = context.own_keys if context.home else ()
    home_rows = [member.rows[0] for member in context.members(group).others if member.key in own]
    home = tuple(domain for row in home_rows for domain in domains.of(row))
    yield Headcount(
        group.policy, context.key_of(group), domains, complaint, room, held=dict.fromkeys(home, 1)
    )
    if any(room[domain] < 0 for domain in home):
        # Where the policy is broken already, a member may stay on its host or leave
        # the domain, but may not move within it.
        yield Mask(group.policy, domains.all(room >= 0) | context.fleet.mask(home_rows), complaint)


def _affinity(context: RuleContext, group: Group, domains: Domains) -> Iterator[Constraint]:
    # Members may move away together, but not with a newcomer: their moves might yet be undone.
    only_moves = context.batch.once(BatchContext.only_moves)
    members = context.settled_members(group) if only_moves else context.members(group)
    complaint = _reason("away_from_group", group)
    if context.batch.nova.member_hosts and not context.members(group):
        # No member is known here, so the caller's word on where they are is all there is.
        rows = np.flatnonzero(hosts_named(context.fleet, context.batch.nova.member_hosts))
        yield Mask(group.policy, domains.any(domains.count(rows) > 0), complaint)
    certain = members.where(lambda member: not member.is_in_doubt)
    if certain and domains.count(certain.first_rows()).max() < len(certain):
        # The group is split already. As in Nova, a newcomer may join any piece of it.
        yield Mask(group.policy, domains.any(headcount(domains, certain) > 0), complaint)
        return
    # A move can still go either way, so the domain must hold both of its ends.
    ends = members.all_rows()
    choices = np.equal(domains.count(ends), len(ends))
    yield Together(group.policy, context.key_of(group), domains, complaint, choices)


def _spread(context: RuleContext, group: Group, domains: Domains) -> Iterator[Constraint]:
    """Limit the skew among the domains that could run the instance, even if they are full."""
    allotments = [allotment(context, name, amount) for name, amount in context.resources]
    flags = [rule.suitability() for rule in (*context.constraints, *allotments)]
    suitable = np.flatnonzero(np.logical_and.reduce([each for each in flags if each is not None]))
    yield Skew(
        cause=group.policy,
        key=context.key_of(group),
        domains=domains,
        complaint=_reason("group_skewed", group),
        members=headcount(domains, context.settled_members(group)),
        counted=domains.count(suitable) > 0,
        max_skew=group.max_skew,
    )


def _partition(context: RuleContext, group: Group, domains: Domains) -> Iterator[Constraint]:
    own = context.own_keys
    others = (
        context.members(group)
        .where(lambda member: member.key not in own)
        .rows_outside(group.partition)
    )
    complaint = _reason("other_partition", group)
    yield Mask(group.policy, domains.all(domains.count(others) == 0), complaint)
    if len(context.batch.parts) > 1:
        label = context.batch.label(group.partition)
        yield Apart(group.policy, context.key_of(group), domains, complaint, label)


_POLICIES = {
    "anti-affinity": _anti_affinity,
    "affinity": _affinity,
    "spread": _spread,
    "partition": _partition,
}
