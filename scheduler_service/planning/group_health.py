"""Says whether each group's members are where its policy wants them.

The rules are asked whether they would place the members where they are, as one batch of a new
group. Most groups are laid out alike, such as "three members on three hosts", and share an answer.
"""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple, cast

import numpy as np
from msgspec import structs

from scheduler_service.model.claim import Claim
from scheduler_service.model.group import Group, GroupKey, Policy
from scheduler_service.model.request import Part
from scheduler_service.model.state import State
from scheduler_service.planning.sandbox import Sandbox
from scheduler_service.rules.problem import MAX_DEMANDS
from scheduler_service.rules.shapes import Skew

_NEW_GROUP = ""  # No real group has this id, so the rules know of no other members.


class GroupHealth(NamedTuple):
    """Where a group's members are. One that is moving counts where it is bound for."""

    project_id: str | None
    group: Group
    hosts: Mapping[str, str]  # The name of each member's host, by the member's key.
    domains: int  # How many hosts, racks or zones the members are in.
    # The keys of the members that the policy objects to, or would if it were not soft.
    strays: tuple[str, ...]


class _Member(NamedTuple):
    key: str
    claim: Claim
    group: Group


def _members(state: State, group: GroupKey) -> list[_Member]:
    claims = {key: state.instances[key].claims[-1] for key in state.member_keys(group)}
    return [
        _Member(key, claim, membership)
        for key, claim in claims.items()
        if (membership := claim.memberships.get(group))
    ]


def strays(sandbox: Sandbox, group: GroupKey) -> tuple[str, ...]:
    """Return the keys of the members that one group's policy objects to."""
    state = sandbox.state
    members = [member for member in _members(state, group) if member.key not in state.in_doubt]
    return tuple(members[n].key for n in _rejected(sandbox, members)) if members[1:] else ()


def groups(sandbox: Sandbox, keys: Iterable[GroupKey], soft: bool = True) -> Iterator[GroupHealth]:
    """Yield the health of these groups, or without ``soft`` of those that have a hard policy."""
    state = sandbox.state
    layouts, answers = _Layouts(sandbox), dict[Hashable, list[int]]()
    for key in keys:
        if not (members := [each for each in _members(state, key) if soft or each.group.is_hard]):
            continue
        group = structs.replace(members[0].group, partition=None)
        domains = state.fleet.domains(group.scope)
        certain = [member for member in members if member.key not in state.in_doubt]
        places = [domains.of(state.fleet.row_of[member.claim.node]) for member in certain]
        layout = layouts.of(group, certain, places)
        if layout not in answers:
            answers[layout] = _rejected(sandbox, certain) if len(certain) > 1 else []
        yield GroupHealth(
            key[0],
            group,
            {member.key: state.hosts[member.claim.node].host for member in members},
            len({domain for place in places for domain in place}),
            tuple(sorted(certain[index].key for index in answers[layout])),
        )


class _Layouts:
    """Reduces a group to all that the rules' answer depends on.

    To most policies, it matters only which members share a domain. A spread is also measured
    against the domains that could run its members.
    """

    def __init__(self, sandbox: Sandbox) -> None:
        self._sandbox = sandbox
        self._by_needs: dict[Hashable, bytes] = {}
        self._distinct: dict[bytes, bytes] = {}  # Many needs share one copy of the same flags.

    def of(self, group: Group, members: Sequence[_Member], places: Sequence[list[int]]) -> Hashable:
        numbers: dict[int, int] = {}
        sharing = tuple(tuple(numbers.setdefault(d, len(numbers)) for d in each) for each in places)
        terms = tuple((member.group.description, member.group.partition) for member in members)
        counted = {self._counted(group, each) for each in members if group.policy == "spread"}
        return terms, sharing, frozenset((c, bytes(c[d] for d in numbers)) for c in counted)

    def _counted(self, group: Group, member: _Member) -> bytes:
        """Flag the domains that could run a member of a spread."""
        sandbox, claim = self._sandbox, member.claim
        project = claim.project_id if claim.project_id in sandbox.named_by_aggregates else None
        needs = (group.scope, project, claim.requirements, claim.resources)
        if needs not in self._by_needs:
            part = _newcomers(sandbox, member._replace(group=group), 1)
            [demand] = sandbox.pose_for_checking([part]).demands
            [skew] = (cast("Skew", rule) for rule in demand.constraints if rule.cause == "spread")
            flags = skew.counted.tobytes()
            self._by_needs[needs] = self._distinct.setdefault(flags, flags)
        return self._by_needs[needs]


def _likeness(member: _Member) -> Hashable:
    """Return a value that is equal for the members that their group's policy treats alike."""
    group, claim = member.group, member.claim
    needs = (claim.project_id, claim.requirements, claim.resources)
    return group.description, group.partition, needs if group.policy == "spread" else None


def _rejected(sandbox: Sandbox, members: Sequence[_Member]) -> list[int]:
    """Return the indexes of the members that the policy would not allow where they are."""
    alike: dict[Hashable, list[int]] = defaultdict(list)
    for index, member in enumerate(members):
        alike[_likeness(member)].append(index)
    batches = list(alike.values())[:MAX_DEMANDS]
    parts = [_newcomers(sandbox, members[indexes[0]], len(indexes)) for indexes in batches]
    problem, row_of = sandbox.pose_for_checking(parts), sandbox.state.fleet.row_of
    rows = [np.array([row_of[members[i].claim.node] for i in indexes]) for indexes in batches]
    policy = _hardened(members[0].group).policy
    demands = [
        demand.under([rule for rule in demand.constraints if rule.cause == policy])
        for demand in problem.demands
    ]
    tally = replace(problem, demands=demands).tally(rows)
    return [
        indexes[position]
        for demand, indexes, taken in zip(demands, batches, rows, strict=True)
        for position in np.flatnonzero(
            np.any([r.rejected(tally.get(r.key), taken, ()) for r in demand.constraints], axis=0)
        )
    ]


def _newcomers(sandbox: Sandbox, like: _Member, count: int) -> Part:
    part = sandbox.part_for(like.key, like.claim)
    return structs.replace(
        part, count=count, instance_uuids=(), groups=(_hardened(like.group),), hints={}, target=None
    )


def _hardened(group: Group) -> Group:
    policy = cast("Policy", group.policy.removeprefix("soft-"))
    return structs.replace(group, id=_NEW_GROUP, policy=policy)
