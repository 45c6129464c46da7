"""What a caller asks for."""

import re
from collections import Counter
from typing import Literal

from msgspec import Struct, structs

from scheduler_service.model.values import YES, Metadata, Resources, by_class

Scope = Literal["host", "rack", "zone"]
Policy = Literal[
    "affinity", "anti-affinity", "soft-affinity", "soft-anti-affinity", "spread", "partition"
]
Objective = Literal["weights", "fewest_hosts"]

HINTS = (
    *("same_host", "different_host", "same_rack", "different_rack"),
    *("soft_same_host", "soft_different_host"),
    *("build_near_host_ip", "cidr", "query"),
)

_SECRET_KEY = re.compile(
    r"pass(word|wd|phrase)|secret(?!_security)|token|credential|signature|_key$|command_line", re.I
)


# What a rule matches against hosts is no secret, and a later move must still meet it.
_REQUIREMENT_KEYS = ("trait", "resources", "capabilities:", "aggregate_instance_extra_specs:")


def _without_secrets(pairs: Metadata | None) -> Metadata | None:
    return pairs and tuple(
        (key, value)
        for key, value in pairs
        if key.startswith(_REQUIREMENT_KEYS) or not _SECRET_KEY.search(key)
    )


class Group(Struct, frozen=True, omit_defaults=True, gc=False):
    id: str
    policy: Policy
    scope: Scope = "host"
    max_per_domain: int = 1
    max_skew: int = 1
    partition: str | None = None  # The one thing in which members may differ.

    @property
    def terms(self) -> str:
        """What all the members of a group must agree on."""
        limits = {"max_per_domain": self.max_per_domain, "max_skew": self.max_skew}
        raised = "".join(f" with {name} {limit}" for name, limit in limits.items() if limit > 1)
        return f"{self.policy} by {self.scope}{raised}"


class Requirements(Struct, frozen=True, omit_defaults=True, gc=False):
    """What an instance needs of any host that it runs on. ``None`` means "not said"."""

    availability_zone: str | None = None
    flavor_name: str | None = None
    required_traits: tuple[str, ...] | None = None
    forbidden_traits: tuple[str, ...] | None = None
    extra_specs: Metadata | None = None
    image_properties: Metadata | None = None

    def over(self, earlier: "Requirements") -> "Requirements":
        """These requirements, with the earlier ones wherever these say nothing."""
        said = {name: value for name, value in structs.asdict(self).items() if value is not None}
        return structs.replace(earlier, **said)

    def feature(self, key: str) -> str | None:
        """An extra spec such as ``hw:pmu``, or failing that the image property ``hw_pmu``."""
        from_image = dict(self.image_properties or ()).get(key.replace(":", "_"))
        return dict(self.extra_specs or ()).get(key, from_image)

    def enables(self, key: str) -> bool:
        return (self.feature(key) or "").strip().lower() in YES

    def storable(self) -> "Requirements":
        return structs.replace(
            self,
            extra_specs=_without_secrets(self.extra_specs),
            image_properties=_without_secrets(self.image_properties),
        )


class Target(Struct, frozen=True, omit_defaults=True):
    """Where the instances must go. Unlike forcing a host, this skips no filter."""

    host: str | None = None
    node: str | None = None
    cell: str | None = None
    may_leave_cell: bool = False  # Then the cell is only preferred.
    aggregates: tuple[tuple[str, ...], ...] = ()  # By uuid: one of each of these sets.
    forbidden_aggregates: tuple[str, ...] = ()


class RequestGroup(Struct, frozen=True, omit_defaults=True):
    """Some of an instance's resources, which must all come from one of Placement's providers."""

    suffix: str
    resources: Resources = ()
    required_traits: tuple[str, ...] = ()
    forbidden_traits: tuple[str, ...] = ()
    aggregates: tuple[tuple[str, ...], ...] = ()  # As in ``Target``.
    forbidden_aggregates: tuple[str, ...] = ()
    in_tree: str | None = None


class Part(Struct, frozen=True, omit_defaults=True):
    """Some identical instances."""

    resources: Resources
    count: int = 1
    instance_uuids: tuple[str, ...] = ()  # One for each instance, or none at all.
    project_id: str | None = None
    requirements: Requirements = Requirements()
    group: Group | None = None
    ignore_hosts: tuple[str, ...] = ()
    force_hosts: tuple[str, ...] = ()
    force_nodes: tuple[str, ...] = ()
    hints: dict[str, tuple[str, ...]] = {}
    unsupported: tuple[str, ...] = ()  # What was asked for and cannot be honoured.
    target: Target | None = None
    tried: tuple[str, ...] = ()  # The keys of the nodes on which a build has already failed.
    # What the caller knows of the group, beyond what is stored: members, and their hosts.
    members: tuple[str, ...] = ()
    member_hosts: tuple[str, ...] = ()
    # What each instance takes from its host when the next is weighed, if not ``resources``.
    weighed_as: Resources | None = None
    self_contained: bool = False  # A move inherits nothing from the instance's claim.
    filter_forced: bool = False  # A forced host must pass the optional filters too.
    rebuild: bool = False
    mirrored: bool | None = None  # If not said, a move stays as it is.
    user_id: str | None = None
    request_groups: tuple[RequestGroup, ...] = ()  # Their resources are among the part's.
    same_subtree: tuple[tuple[str, ...], ...] = ()  # By suffix.
    # If Placement has been asked: how many of these instances it can fit, by node key.
    offered: dict[str, int] | None = None

    @property
    def skips_filters(self) -> bool:
        return bool(self.force_hosts or self.force_nodes) and not self.filter_forced

    @property
    def cell(self) -> str | None:
        """The one that the instances must stay in, if any."""
        return self.target.cell if self.target and not self.target.may_leave_cell else None

    def step(self, resource_class: str) -> int:
        return dict(self.weighed_as or self.resources).get(resource_class, 0)

    @property
    def ungrouped_resources(self) -> Resources:
        left = Counter(dict(self.resources))
        for group in self.request_groups:
            left.subtract(dict(group.resources))
        return by_class(+left)

    def storable(self) -> "Part":
        """Without what may be a secret: that includes the value of any hint that is not ours."""
        hints = {name: values if name in HINTS else () for name, values in self.hints.items()}
        return structs.replace(self, requirements=self.requirements.storable(), hints=hints)


class Request(Struct, frozen=True, omit_defaults=True):
    """A batch, placed whole or not at all."""

    parts: tuple[Part, ...]
    dry_run: bool = False
    objective: Objective | None = None

    @property
    def count(self) -> int:
        return sum(part.count for part in self.parts)

    @property
    def instance_uuids(self) -> list[str]:
        return [uuid for part in self.parts for uuid in part.instance_uuids]

    @property
    def claims(self) -> bool:
        return not self.dry_run and all(p.instance_uuids and not p.rebuild for p in self.parts)

    def storable(self) -> "Request":
        return structs.replace(self, parts=tuple(part.storable() for part in self.parts))
