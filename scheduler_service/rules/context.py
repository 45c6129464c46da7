"""What a rule looks at: the fleet, one part of a request, and where related instances are."""

from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from scheduler_service.model.claim import Claim, Instance
from scheduler_service.model.findings import NO_FINDINGS, Findings
from scheduler_service.model.fleet import Fleet
from scheduler_service.model.gauges import Gauge
from scheduler_service.model.group import Group, GroupKey
from scheduler_service.model.request import NovaSpec, Part
from scheduler_service.model.settings import Settings
from scheduler_service.model.state import State
from scheduler_service.model.usage import Usage
from scheduler_service.model.values import Bools, Ints, Resources, fold
from scheduler_service.rules.shapes import Constraint, room_under

R = TypeVar("R")

_PLAIN = NovaSpec()  # A plain request behaves as one of Nova's that says nothing more.


@dataclass(frozen=True, slots=True)
class Member:
    """A group's member and the row that it is on. While it moves it has more, the old one first."""

    key: str
    rows: tuple[int, ...]
    partitions: tuple[str | None, ...]  # One for each row, as a move may change it.
    is_in_doubt: bool  # If so, it may really be on any of its rows, or on none.


@dataclass(frozen=True, slots=True)
class Members:
    """A group's members. Those that simply sit on one host may be given only as rows."""

    plain: Mapping[str | None, Ints]  # A row for each, by partition. None of them is in the batch.
    others: list[Member]

    def __len__(self) -> int:
        return sum(map(len, self.plain.values())) + len(self.others)

    def where(self, test: Callable[[Member], bool]) -> "Members":
        """Return the plain members, and those of the others that pass the test."""
        return Members(self.plain, list(filter(test, self.others)))

    def first_rows(self) -> Ints:
        """Return a row for each member. For one that is moving, it is the row that it leaves."""
        return self._with_plain([member.rows[0] for member in self.others])

    def all_rows(self) -> Ints:
        return self._with_plain([row for member in self.others for row in member.rows])

    def rows_outside(self, partition: str | None) -> Ints:
        plain = {name: rows for name, rows in self.plain.items() if name != partition}
        pairs = (pair for m in self.others for pair in zip(m.rows, m.partitions, strict=True))
        return Members(plain, [])._with_plain([row for row, name in pairs if name != partition])

    def _with_plain(self, rows: list[int]) -> Ints:
        return np.concatenate([np.array(rows, np.int64), *self.plain.values()])


class BatchContext:
    """The state as one batch sees it. A *batch* is all the instances of one request.

    Pending claims of the batch's own instances are left out, because the batch would replace them.
    """

    def __init__(
        self,
        state: State,
        settings: Settings,
        now: float,
        parts: Sequence[Part],
        nova: NovaSpec | None,
        is_fleeting: bool = False,
    ) -> None:
        self.state = state
        self.settings = settings
        self.now = now
        self.parts = parts
        self.nova, self.is_from_nova = nova or _PLAIN, nova is not None
        self.instance_keys = {fold(uuid): None for part in parts for uuid in part.instance_uuids}
        self.has_hints = any(part.hints for part in parts)
        self.fleet = self._without_replaced_claims()
        self._labels: dict[Hashable, int] = {}
        self._answers: dict[Hashable, Any] = {}
        gauges = state.gauges if is_fleeting and self.fleet is state.fleet else None
        self.gauges = gauges and gauges.catch_up(self.fleet)
        self.has_reserves = bool(self.fleet.standby.by_primary)

    def _without_replaced_claims(self) -> Fleet:
        known = map(self.state.instances.get, self.instance_keys)
        replaced = [each for each in known if each and (each.pending or each.disputed)]
        if not replaced:
            return self.state.fleet
        usage = Usage()
        for instance in replaced:
            usage.count(instance, -1)
            usage.count(self._staying(instance), 1)
        return self.state.fleet.with_usage(usage)

    def _staying(self, instance: Instance) -> Instance:
        """Return the claims that one of the batch's instances will keep whatever is decided.

        A lone instance may reuse its own disputed room, but another of the batch may not.
        """
        disputed = instance.disputed if len(self.instance_keys) > 1 else ()
        return Instance(instance.uuid, instance.confirmed, None, disputed)

    def once(self, question: Callable[..., R], *args: Hashable) -> R:
        """Return ``question(self, *args)``, which is worked out once for the whole batch."""
        key = (question, args)
        if key not in self._answers:
            self._answers[key] = question(self, *args)
        return self._answers[key]

    def read(self, gauge: Gauge) -> NDArray[Any]:
        kept = self.gauges.read(gauge) if self.gauges else None
        return self.once(_read_afresh, gauge) if kept is None else kept

    def at_least(self, gauge: Gauge, mark: int) -> Bools | None:
        """Flag the hosts on which a gauge reads at least ``mark``, if such flags are kept."""
        return self.gauges.at_least(gauge, mark) if self.gauges else None

    def claims_of(self, key: str) -> list[Claim]:
        instance = self.state.instances.get(key)
        if instance is None:
            return []
        return (self._staying(instance) if key in self.instance_keys else instance).holdings

    def only_moves(self) -> bool:
        return all(map(self.claims_of, self.instance_keys))

    def label(self, name: Hashable) -> int:
        """Return a positive number that is different for each distinct name."""
        return self._labels.setdefault(name, len(self._labels) + 1)

    def locate(self, uuids: Iterable[str]) -> list[int]:
        """Return the rows that these instances are on. Unknown instances are on none."""
        row_of = self.fleet.row_of
        return [row_of[claim.node] for uuid in uuids for claim in self.claims_of(fold(uuid))]

    def members(self, group: GroupKey, also: tuple[str, ...]) -> Members:
        """Return a group's stored members, and any known instances that ``also`` lists."""
        row_of, stored = self.fleet.row_of, self.state.member_keys(group)
        roster, listed = self.state.roster(group), set(map(fold, also))
        own = [key for key in self.instance_keys if key in stored]
        if own and roster.plain:
            roster = roster.after(row_of, [(self.state.instances[key], -1) for key in own])
        members = []
        for key in {*roster.others, *own, *listed.difference(stored)}:
            ends = [
                (row_of[claim.node], membership.partition if membership else None)
                for claim in self.claims_of(key)
                if (membership := claim.memberships.get(group)) or key in listed
            ]
            if ends:
                rows, partitions = zip(*ends, strict=True)
                members.append(Member(key, rows, partitions, key in self.state.in_doubt))
        return Members(roster.plain, members)


def _read_afresh(batch: BatchContext, gauge: Gauge) -> NDArray[Any]:
    return gauge.read(batch.fleet)


@dataclass
class RuleContext:
    """What a filter or a weigher is given: one part of a request, and the batch around it."""

    batch: BatchContext
    part: Part
    # The confirmed claim of a moving instance, which is always alone in its part.
    home: Claim | None = None
    findings: Findings = NO_FINDINGS
    constraints: list[Constraint] = field(default_factory=list)  # From the filters run so far.

    def __post_init__(self) -> None:
        self.fleet, self.settings = self.batch.fleet, self.batch.settings

    @property
    def resources(self) -> Resources:
        """What each instance takes from its host, which leaves out what a shared pool gives."""
        resources, pooled = self.part.resources, self.findings.pooled_classes
        return tuple(pair for pair in resources if pair[0] not in pooled) if pooled else resources

    def step(self, resource_class: str) -> int:
        """Return how much each instance is taken to use, when the next one is weighed."""
        return dict(self.batch.nova.flavor_sizes or self.part.resources).get(resource_class, 0)

    @property
    def own_keys(self) -> set[str]:
        return set(map(fold, self.part.instance_uuids))

    @property
    def home_rows(self) -> tuple[int, ...]:
        return (self.fleet.row_of[self.home.node],) if self.home else ()

    def key_of(self, group: Group) -> GroupKey:
        return (self.part.project_id, group.id)

    def listed_members(self, group: Group) -> tuple[str, ...]:
        """Return the instances that Nova says are in one of this part's groups."""
        found = self.findings.members
        return self.batch.nova.members if found is None else found.get(group.id, ())

    def members(self, group: Group) -> Members:
        """Return a group's members, including any that the batch would move."""
        return self.batch.once(BatchContext.members, self.key_of(group), self.listed_members(group))

    def room_left(self) -> Ints:
        """Return how many of this part's instances each host could take, by the rules so far."""
        return room_under(self.constraints, self.part.count)

    def settled_members(self, group: Group) -> Members:
        """Return the members that stay where they are, whatever becomes of the batch."""
        return self.members(group).where(lambda member: member.key not in self.batch.instance_keys)
